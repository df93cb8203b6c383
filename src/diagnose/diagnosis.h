#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/evidence.h"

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
  kRandomness,
  kShape,
  kTensor,     // A saved tensor, whose making is unknown.
  kTolerance,  // It misses a limit that the user set.
  kReplica,    // It is not what the other ranks hold.
  kPrecision,  // It computes rightly, but its type is too narrow for what it is given.
};

struct Place {
  RunId run;
  std::string op;
  std::string tensor;
};

// Ranks that a fault reaches in one way.
struct Spread {
  std::optional<int64_t> step;
  std::vector<int64_t> ranks;
  std::string through;    // The communication, or else the tensor in which it shows first.
  bool recorded = false;  // It is a communication.
};

// What other ranks add to a finding. BlameAcrossRanks fills it in, so a single run's is empty.
struct OtherRanks {
  std::vector<Spread> spread;
  std::vector<int64_t> unseen;    // Not compared, and the error may come from them.
  std::vector<int64_t> sound;     // They put nothing wrong into this communication.
  std::vector<int64_t> replicas;  // They hold another value, and should hold the same.
  double replica_error = 0;       // A lower bound on how far that is from this one.
  bool by_majority = false;       // Else this rank's is blamed as it is further from the golden.
  bool shared = false;            // Several ranks hold this same wrong tensor, and any one may have made it.
};

// One independent fault. Plain data that outlives its runs.
struct Finding {
  RunId run;
  std::string op;
  std::string op_type;
  std::string module;  // Its stem, if `op` is a module.
  std::vector<std::string> golden_ops;
  std::string tensor;   // The value that shows it: "Torch.add.3.forward.output.0".
  std::string label;    // The same within its operator: "output 0".
  std::string seen_at;  // The operator that has that value, if it is not `op`.
  Cause cause = Cause::kKernel;
  Pattern pattern = Pattern::kOther;
  std::string particulars;               // Of the pattern; may be empty.
  std::string shards;                    // What the ranks of a joined run show; may be empty.
  std::vector<std::string> differences;  // The weights, scales and attributes that two models do not share here.
  std::vector<std::string> unchecked;  // Operators that fed it and have no golden, so that any of them may be at fault.
  double error = kUnknown;
  double expected_error = kUnknown;
  double input_error = kUnknown;  // Unknown if no input tensor was compared.
  bool inputs_inherit = false;    // That error comes from an earlier finding.
  std::optional<Replay> replay;   // If that is what shows the fault.
  bool from_statistics = false;
  bool communicates = false;
  bool in_graph = false;
  bool overflows = false;  // It is the first float16 overflow on its path.
  std::optional<Frame> call_site;
  bool has_calls = false;     // The dump records calls, and not only modules.
  std::vector<Place> places;  // Where the same fault recurs.
  OtherRanks others;
  std::optional<std::string> module_path;  // Of the innermost module that `op` is or lies in.

  // Into the Pairing. Afterwards it still orders the findings of a step.
  uint32_t pair = 0;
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

inline bool IsWrong(State state) { return state == State::kFaulty || state == State::kInherited; }

// Why a value has its state, where the state alone does not say.
enum class Reason : uint8_t {
  kNone,
  kReplayed,      // Its operator computes rightly, so the inputs explain it.
  kSeenBefore,    // The same tensor was accepted earlier.
  kZeroInTheory,  // The golden holds only rounding noise.
  kCloseCall,     // A discrete choice that rounding tipped.
  kAfterCloseCall,
  kPassing,   // Statistics that stray, and recover at once.
  kAbsorbed,  // An overflow that a saturating function takes back.
  kUnwritten,
  kUnused,     // It is far off, but nothing that follows depends on it.
  kOtherForm,  // The same thing in another form, as a bool mask for an additive one.
  kNoEffect,   // An argument that changes nothing visible.
  kByUser,
  kAfterIgnored,
  kTolerance,
  kPadding,  // Only rows of padding are off.
};

// What set a value's limit.
enum class Limit : uint8_t {
  kNone,
  kOwnType,  // Nothing came along an edge but the rounding of its own type.
  kEdge,     // The error of an earlier tensor.
  kKind,     // What its kind of operator makes of its inputs' errors.
  kRun,      // The worst tensor so far, where edges are not known: for statistics, gradients and loose tensors.
  kGate,     // Elements may cross a threshold.
  kWeight,
  kTraining,
};

struct Assessment {
  double expected_error = kUnknown;
  State state = State::kNotCompared;
  Reason reason = Reason::kNone;
  Limit limit = Limit::kNone;
  uint32_t edge = kNoIndex;  // For Limit::kEdge, that tensor's index in the Pairing.
};

// What the earlier steps of a rank leave to the next.
struct History {
  std::optional<int64_t> step;  // The last of them.
  double baseline = 0;
  std::optional<Assessment> taint;  // What a value gets that is off because of those steps.
};

// An output that is far off, although no operator on the way to it could be blamed or cleared. By index in the Pairing.
struct Unverified {
  uint32_t first = 0;  // Where the error first grew beyond what was shown to be rounding.
  uint32_t output = 0;
};

// The verdict on each value of two runs, and the faults among them.
struct Diagnosis {
  std::vector<Assessment> values;  // One for each of Pairing::values.
  std::vector<Finding> findings;
  std::optional<Unverified> unverified;
  Evidence evidence;
};

}  // namespace opdiff
