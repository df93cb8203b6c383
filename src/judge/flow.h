#pragma once

#include <optional>
#include <vector>

#include "diagnose/diagnosis.h"
#include "judge/limits.h"

namespace opdiff {

// A pair of values in hand.
struct MeasuredPair {
  MeasuredPair(const MeasuredRuns& runs, const ValuePair& values);

  const Value& value() const { return *pair.target; }
  Difference::Kind kind() const { return difference.kind; }
  bool Discrete() const;
  // Whether it has an error that rounding could explain.
  bool Gradual() const { return kind() == Difference::Kind::kNumeric && !Discrete(); }
  // A hash of what both sides hold. The same pair of tensors has it again when it is transposed, or repeated as the
  // heads of a grouped attention are.
  uint64_t Content() const;
  // The median error of its rows where that is known, and else that of the whole.
  double TypicalError() const;

  const ValuePair& pair;
  uint32_t index;
  Difference difference;
};

// What a choice that rounding tipped has done to a tensor.
enum class Moved : uint8_t {
  kNothing,
  kRows,     // Some rows are wholly different, and the others must agree.
  kIndices,  // It holds the choice, or integers that follow from it.
  kAll,      // Its rows were picked or sorted by that choice, so they need not line up with the golden's.
};

// What travels along an edge. That of an operator's inputs, or of all that a module has made, is their Join.
struct Flow {
  std::optional<Assessment> fault;  // What a value gets that is off because of a finding, or of something ignored.
  bool recovered = false;           // It is within rounding again, though the fault may yet come back.
  Moved moved = Moved::kNothing;
  uint32_t choice = kNoIndex;  // The first choice since the rows last lined up that was tipped in most of its rows.

  double error = 0;             // Where it was last compared, without any moved rows.
  double moved_error = 0;       // With them.
  double worst = 0;             // Of one row.
  double level = 0;             // The error that limits start from: `error`, or a larger one that it may return to.
  uint32_t source = kNoIndex;   // The tensor that had `level`. This and the other indices are into the Pairing.
  double floor = 0;             // Of its type.
  double vouched = 0;           // So much of `error` is shown to be rounding.
  uint32_t doubted = kNoIndex;  // Where more than that first grew.
  double growth = 0;            // The most by which a sound operator has multiplied the error on the way.
  uint32_t magnifier = kNoIndex;
  double drift = 0;  // The sum of the changes of scale that were made by operators which no replay has cleared.
  double drift_variance = 0;

  // These four are of the golden, and 0 unless this very tensor was compared.
  double rms = 0;
  double crest = 0;  // The largest magnitude over that.
  uint64_t elements = 0;
  std::optional<double> gain;  // By how much the target is scaled, if the tensor is broad enough to tell.
  int64_t last_axis = 1;

  bool compared = false;  // Somewhere on the way here.
  bool bounded = true;    // `error` tells how far off it is, which it does not for a wrong index or shape.
  bool finite = true;
  bool codes = false;  // It holds integers that stand for floats.
  // These are only of a compiled graph, in which most tensors may have no golden.
  std::vector<uint32_t> unchecked;          // The operators since the last comparison.
  const ValuePair* overflow = nullptr;      // The first among their outputs.
  const ValuePair* odd_constant = nullptr;  // The first among their constants that differs.

  bool Wrong() const { return fault && !recovered; }
  void Join(const Flow& other);
};

inline bool IsBroad(const Value& value) { return static_cast<double>(value.elements()) >= kBroadElements; }

inline constexpr Assessment kInherited{.state = State::kInherited};

// Whether a fault is the cause, and not something that was ignored.
inline bool IsFault(const std::optional<Assessment>& cause) { return cause && cause->state == State::kInherited; }

// What a value gets that is computed from one with this assessment.
Assessment Consequence(const Assessment& cause);

// Some values pass although they are far off. What is computed from them cannot be held to the usual limit.
bool IsSound(const Assessment& assessment);
bool IsTipped(const Assessment& assessment);

// The root mean square of its error; from statistics, a lower bound on its largest.
double RmsDistance(const MeasuredPair& item);

// The root mean square error that a right operator's output gets from these inputs; 0 if only their relative errors
// matter. `floor` is one rounding, and `gain` that of a product's weights.
double PassedOnError(Propagation propagation, const std::vector<Flow>& inputs, double gain, double floor,
                     double output_rms);

// The relative error of rounding a tensor, and the weights that it meets, to 8 bits.
double QuantizationNoise(const Flow& input);

}  // namespace opdiff
