#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "diagnose/padding.h"
#include "match/pairing.h"
#include "measure/memo.h"
#include "run/run.h"
#include "run/trial.h"

namespace opdiff {

struct Unreadable {
  std::string message;  // Names the file and the remedy.
};

// Of one pair of values. It is empty unless both are tensors with files and have equally many elements.
using Outcome = std::variant<std::monostate, Metrics, Unreadable>;

// What reading the paired tensors of two runs gave. Plain data.
struct Measurements {
  Detail basis = Detail::kStatistics;  // The most that both runs hold.
  std::vector<Outcome> outcomes;       // One for each of Pairing::values; none unless the basis is kElements.

  // By the id of the golden's value, how far a run that is known to be sound lies from it. Empty without --healthy.
  std::vector<std::optional<Deviation>> healthy;
  Padding padding;  // Of the target.

  template <typename T>
  const T* Get(size_t pair) const {
    return outcomes.empty() ? nullptr : std::get_if<T>(&outcomes[pair]);
  }
};

namespace port {
class Views;
}  // namespace port
namespace weights {
class Conversion;
}  // namespace weights

// Two runs, paired and measured.
struct MeasuredRuns {
  RunId id;
  Run target;
  Run golden;
  Pairing pairing;
  Measurements measurements;
  // It is set if the runs are views of two implementations. It knows the runs behind them, and keeps those alive.
  std::shared_ptr<const port::Views> port;
  std::shared_ptr<const weights::Conversion> conversion;  // It is set if the runs are checkpoints.
  bool is_alone = false;                                  // The golden is empty, as the target is checked by itself.
  bool has_peers = false;                                 // The target has other ranks, and no golden.
  bool is_only_step = false;  // No other step of this rank is compared, so no change of its weights can be.
};

// Opens a value's tensor. The rows that a grouped matmul leaves unwritten read as zero.
TensorPtr OpenWritten(const Run& run, const Value& value);

// Opens both tensors of a pair as they were measured, which may be without padding. Throws Error.
std::pair<TensorPtr, TensorPtr> OpenMeasured(const MeasuredRuns& runs, size_t pair_index);

// Measures two tensors of equal size, without their masks and padding if the options ask for that. Throws Error.
Metrics MeasurePair(const Run& target, const Run& golden, const ValuePair& pair, const Padding& padding,
                    const MeasureOptions& options, WorkerPool& pool, Progress* progress = nullptr,
                    MeasureMemo* memo = nullptr);

// Reads each pair of tensors once, on all cores. One that cannot be read stops no other. `memo` serves the runs whose
// values share files.
Measurements MeasurePairs(const Run& target, const Run& golden, const Pairing& pairing, const MeasureOptions& options,
                          WorkerPool& pool, Progress* progress, MeasureMemo* memo = nullptr);

}  // namespace opdiff
