#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/difference.h"

namespace opdiff {

inline constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

// How an error looks.
enum class Pattern : uint8_t {
  kInput,
  kParameter,
  kNonFinite,
  kScale,
  kOffset,
  kTranspose,
  kPermutation,
  kRegion,
  kOutliers,
  kPrecision,
  kOther,
};

// What is at fault.
enum class Cause : uint8_t {
  kInputData,     // The runs were fed different data.
  kWeight,        // A parameter or buffer.
  kArgument,      // A scalar.
  kKernel,        // The operator's own computation.
  kUndumpedCode,  // What runs between the records.
  kShape,
  kTensor,  // A saved tensor, whose making is unknown.
};

// One independent fault. Plain data that outlives its runs.
struct Finding {
  RunId run;
  std::string op;
  std::vector<std::string> golden_ops;
  std::string tensor;  // The value that shows it: "Torch.add.3.forward.output.0".
  std::string label;   // The same within its operator: "output 0".
  Cause cause = Cause::kKernel;
  Pattern pattern = Pattern::kOther;
  std::string particulars;  // Of the pattern; may be empty.
  double error = kUnknown;
  double expected_error = kUnknown;
  double input_error = kUnknown;  // Unknown if no input tensor was compared.
  std::optional<Frame> call_site;
};

enum class State : uint8_t {
  kIdentical,
  kRounding,
  kFaulty,     // It shows a finding.
  kInherited,  // It is beyond rounding because of a finding.
  kIgnored,    // It may differ, as uninitialised memory does.
  kNotCompared,
  kTargetOnly,
  kGoldenOnly,
};

struct Assessment {
  State state = State::kNotCompared;
  double expected_error = kUnknown;
};

// The verdict on each value of two runs, and the faults among them.
struct Diagnosis {
  std::vector<Assessment> values;  // One for each of Pairing::values.
  std::vector<Finding> findings;
  std::vector<std::string> warnings;
  std::optional<DType> precision;  // The narrowest float type in use.
};

}  // namespace opdiff
