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

// What more there is to say of a fault than its cause and pattern. Each has advice of its own.
enum class Symptom : uint8_t {
  kNone,
  kOverflow,  // It is the first float16 overflow on its path.
  kNonFinite,
  kOtherSize,
  kFlatOrder,  // The elements agree in flat order, and the shapes do not.
  kAllZero,
  kOtherGeluForm,
  kLoneArgument,   // Only one side is given an argument.
  kOtherScores,    // Two forms of one attention give their softmax other scores.
  kOtherMask,      // Or they hide other keys.
  kOnlyUntouched,  // A model is wrong only while its nodes are not watched.
  kOtherStep,      // The optimizer has changed a weight otherwise.
  kNoGradient,     // Only the golden gives a weight a gradient.
  kExtraGradient,  // Only the target does.
                   // The ranks of a joined run show these among themselves.
  kUnreduced,
  kReducedCopies,
  kWrongSum,
  kBiasOnEachRank,
  kStrayWeight,
  kDrift,           // Like modules each change the scale a little, all in one direction.
  kFailsCheck,      // A kernel that it launched was found wrong while it was recorded.
  kFirstNonFinite,  // In a run without a golden, it is the first that is NaN, infinite or saturated.
  kMisconverted,    // A weight of a checkpoint was renamed, rearranged or quantized wrongly.
};

// How an error looks, as data and in words.
struct Description {
  Pattern pattern = Pattern::kOther;
  std::string particulars;
  Symptom symptom = Symptom::kNone;
};

// The judge's answer for one place where an error starts. It points into the runs and their evidence.
struct Fault {
  Cause cause = Cause::kKernel;
  uint32_t op = kNoIndex;  // The target's operator that is blamed.
  Symptom symptom = Symptom::kNone;
  std::vector<uint32_t> unchecked;  // Operators that fed it and have no golden, so that any of them may be at fault.
  uint32_t pair = 0;                // The value that shows it. This and `ruined` are indices into the Pairing.
  uint32_t ruined = kNoIndex;       // For Cause::kPrecision, the result that it leaves far off.
  double ruined_error = kUnknown;
  double error = kUnknown;
  double expected_error = kUnknown;
  double input_error = kUnknown;  // Unknown if no input tensor was compared.
  bool inputs_inherit = false;    // That error comes from an earlier fault.
  bool communicates = false;
  double step = kUnknown;               // For Symptom::kOtherStep, how many times the golden's change the target's is.
  const Replay* replay = nullptr;       // If that is what shows the fault.
  const RankFault* of_ranks = nullptr;  // Likewise.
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

// What other ranks add to a finding. JudgeAcrossRanks fills it in, so a single run's is empty.
struct OtherRanks {
  std::vector<Spread> spread;
  std::vector<int64_t> unseen;    // Not compared, and the error may come from them.
  std::vector<int64_t> sound;     // They put nothing wrong into this communication.
  std::vector<int64_t> replicas;  // They hold another value, and should hold the same.
  double replica_error = 0;       // A lower bound on how far that is from this one.
  bool by_majority = false;       // Else this rank's is blamed as it is further from the golden.
  bool shared = false;            // Several ranks hold this same wrong tensor, and any one may have made it.
};

// What a finding between two implementations says besides.
struct PortDetails {
  std::string view;                // Which part of the target's tensor is which of the golden's.
  bool is_plain = false;           // All of one is all of the other, in the same order.
  std::vector<std::string> reads;  // The same for those inputs that are not plain.
  std::optional<Frame> golden_site;
  std::optional<int64_t> text;  // These two place the first wrong token, if those before it agree.
  std::optional<int64_t> position;
  int64_t wrong_tokens = 0;
  int64_t tokens = 0;
  std::vector<int64_t> heads;  // The wrong ones, if the others agree.
};

// A fault with all that is known of it, as plain data that outlives its runs.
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
  Symptom symptom = Symptom::kNone;
  bool at_input = false;     // The value that shows it is an input of `op`.
  bool at_gradient = false;  // It is a weight's gradient.
  std::optional<Frame> call_site;
  bool has_calls = false;     // The dump records calls, and not only modules.
  std::vector<Place> places;  // Where the same fault recurs.
  OtherRanks others;
  std::optional<std::string> module_path;  // Of the innermost module that `op` is or lies in.

  std::optional<PortDetails> port;
  std::string view;  // Of a converted weight: how the golden's should lie in it. It may be empty.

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
  kPadding,      // Its rows of padding were left out.
  kInOptimizer,  // It is judged by the next step's weights.
  kOwnError,     // It is within the limit of its own error.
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
  kTrial,  // What the golden's own code does when it is disturbed.
  kHealthyRun,
};

struct Assessment {
  double expected_error = kUnknown;
  State state = State::kNotCompared;
  Reason reason = Reason::kNone;
  Limit limit = Limit::kNone;
  uint32_t edge = kNoIndex;  // For Limit::kEdge, that tensor's index in the Pairing.
};

// An output that is far off, although no operator on the way to it could be blamed or cleared. By index in the Pairing.
struct Unverified {
  uint32_t first = 0;  // Where the error first grew beyond what was shown to be rounding.
  uint32_t output = 0;
};

// The verdict on each value of two runs, and the faults among them.
struct Judgement {
  std::vector<Assessment> values;  // One for each of Pairing::values.
  std::vector<Fault> faults;
  std::optional<Unverified> unverified;
  bool needs_history = false;  // Other earlier steps of the rank could have led to another answer.

  // Whether it has a fault besides those that another rank's rounding may yet explain.
  bool Fails() const {
    return std::ranges::any_of(faults, [&](const Fault& fault) { return values[fault.pair].state == State::kFaulty; });
  }
};

// A judgement, with what it rests on and what was made of it.
struct Diagnosis : Judgement {
  Evidence evidence;
  std::vector<Finding> findings;
  std::vector<uint32_t> open;  // The sorted pairs whose state other ranks may yet change.
};

// What an Inspector can add to a fault. What is empty is as the runs' own records say.
struct Insight {
  std::optional<Description> description;
  std::optional<Cause> cause;
  std::string op;       // The user's name for the operator, or the node that does its region's work.
  std::string op_type;  // Only of such a node.
  std::optional<std::string> module_path;
  std::optional<int64_t> rank;
  std::string shards;
  std::vector<std::string> differences;
  std::optional<PortDetails> port;
  std::optional<Frame> call_site;  // These three are only read with `port`.
  std::vector<std::string> golden_ops;
  std::vector<std::string> unchecked;
  std::string view;
  std::optional<size_t> repeats;  // An earlier fault that this one only shows again.
};

// Knows more of two runs than their tensors tell: the runtime behind a model, or the ranks behind a joined run. It
// informs the judge, and describes what the judge has found. It can neither add a fault nor take one away.
class Inspector {
 public:
  Inspector() = default;
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;
  virtual ~Inspector() = default;

  virtual void AddTo(Evidence& evidence) const = 0;
  // Gives an item for each fault. `descriptions` has one for each too.
  virtual std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                        WorkerPool& pool) const = 0;
};

}  // namespace opdiff
