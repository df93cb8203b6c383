// What the records of a pair of operators say, in the words that findings and reports use.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/measurements.h"

namespace opdiff {

// A value within its operator: "output 0", "parameter weight".
std::string Label(const Operator& op, const Value& value);

// The golden's operator, or all those that a fused one stands for.
std::vector<std::string> GoldenNames(const MeasuredRuns& runs, const OpPair& op);

// The innermost frame that is not the framework's own machinery.
std::optional<Frame> UserFrame(const Run& run, const Operator& op);

// The settings that only one of two calls of the same function is given, each as "is_causal is True, against the
// default in the golden". Those that the other call has under another name are left out, as are 0 and False, the usual
// defaults.
std::vector<std::string> LoneArguments(const Pairing& pairing, const OpPair& op);

// Whether they are modules whose classes are not two names for one thing, as Linear and RowParallelLinear are.
bool OfOtherClasses(const OpPair& op);
// "the module's class is GELU, against SiLU in the golden".
std::string ClassesText(const OpPair& op);

// Makes each fault a finding, which outlives the runs. The tensors, and `inspector` unless that is null, say how its
// error looks. They cannot add a fault or take one away.
std::vector<Finding> MakeFindings(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection,
                                  std::span<const Fault> faults, const Inspector* inspector, WorkerPool& pool);

// A tensor that is not what the other ranks hold. That shows only when its run is gone.
struct ReplicaFault {
  RunId run;
  std::string op;
  std::string tensor;
  std::optional<std::string> module_path;
  uint32_t pair = 0;
  double error = 0;
  bool from_statistics = false;
  bool is_weight = false;  // If it is neither of these, a communication delivered it.
  bool is_gradient = false;
};
Finding MakeFinding(const ReplicaFault& fault);

}  // namespace opdiff
