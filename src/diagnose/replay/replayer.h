#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "diagnose/evidence.h"
#include "diagnose/replay/formula.h"
#include "diagnose/replay/residual.h"

namespace opdiff::replay {

// Nothing if the formula does not fit, or does not know an argument. Raises `variants` to the number of them that this
// attempt met.
std::optional<PreparedReplay> Prepare(const Formula& formula, const Records& records, const ReplayOptions& options,
                                      uint32_t& variants);

// Opens what stands for the tensors of a record.
struct Substitutes {
  const Run& target;  // Those of another implementation.
  const Run& coarse;  // The same, but any that is computed has operands of CoarserBits.
  const Run& golden;  // The record's own.
};

// One bit fewer than a type with this roundoff has.
int CoarserBits(double roundoff);

// Holds another implementation, which computes with this roundoff and noise, to a forward record's formula. Nothing if
// the formula does not reproduce the record itself.
std::optional<Replay> ReplayWith(const Records& own, const Substitutes& tensors, double roundoff, double noise);

}  // namespace opdiff::replay

namespace opdiff {

// Recomputes the operators of a target from their own inputs. Thread-safe.
class Replayer {
 public:
  // Of the evidence, only the precision is read.
  Replayer(const MeasuredRuns& runs, const Evidence& evidence);

  // Nothing if the value is no output with a formula, if it is too close to the golden to hide a fault, or if the
  // formula does not reproduce the golden.
  std::optional<Replay> Check(const Value& output) const;

  // The same where no golden can vouch for the formula, or show how far the operator magnifies rounding.
  std::optional<Replay> CheckAlone(const Value& output) const;

  // The arrays behind a replay of the target, for a closer look.
  std::optional<replay::PreparedReplay> Prepare(const Value& output, const replay::ReplayOptions& options) const;
  // Likewise for an output of the golden.
  std::optional<replay::PreparedReplay> PrepareGolden(const Value& output, const replay::ReplayOptions& options) const;
  // Null if it was not dumped.
  const Operator* ForwardOf(const Operator& op) const;

 private:
  struct Side {
    explicit Side(const Run& own);
    std::optional<replay::Records> RecordsOf(const Value& output) const;
    std::optional<replay::PreparedReplay> Prepare(const Value& output, const replay::ReplayOptions& options) const;
    // Of an operator that only moves data.
    std::optional<replay::Residual> MoveAgain(const Operator* op) const;

    const Run& run;
    std::vector<uint32_t> forward;   // By operator.
    std::vector<uint32_t> backward;  // By forward operator.
  };

  std::optional<Replay> CheckExactly(const Value& output) const;
  bool WorthReplaying(const replay::Records& records) const;
  double InputError(const Operator& op) const;

  const MeasuredRuns& runs_;
  Side target_;
  Side golden_;
  // The first forward call of each type in the golden that has no empty tensor.
  std::unordered_map<std::string_view, const Operator*> golden_calls_;
  double run_floor_;
  double stated_floor_;
};

}  // namespace opdiff
