#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "diagnose/measurements.h"
#include "tensor/mask.h"

namespace opdiff {

// Why a pair of tensors was not compared.
enum class Skip : uint8_t { kNone, kUnreadable, kNoFile, kNoStatistics, kAllNan };

// How a pair of values differs, by the best evidence that both runs hold.
struct Difference {
  enum class Kind : uint8_t {
    kUnpaired,
    kSkipped,
    kIdentical,
    kNumeric,    // See `error`. It is 0 where only the checksums differ.
    kNonFinite,  // NaN or infinity on one side only.
    kSize,       // The element counts differ.
    kType,       // Only one side is a tensor.
    kScalar,     // Neither is a tensor.
  };

  Kind kind = Kind::kUnpaired;
  Skip skip = Skip::kNone;
  // Relative L2. From statistics it is the largest of `statistic_errors`, each a lower bound on some relative error.
  double error = 0;
  std::array<float, kStatisticCount> statistic_errors{};
  const Metrics* metrics = nullptr;

  Statistic WorstStatistic() const;
  bool HasError() const { return kind == Kind::kIdentical || kind == Kind::kNumeric || kind == Kind::kNonFinite; }
  // Whether the records lack what a comparison needs. Statistics that are NaN on both sides are there, and agree.
  bool Lacking() const { return kind == Kind::kSkipped && skip != Skip::kAllNan; }
};

Difference DifferenceOf(const Pairing& pairing, const Measurements& measurements, size_t pair_index);

// The lower of the middle two, if there are two. It is 0 if there are no numbers.
double Median(std::vector<double> numbers);

// A tensor says something of scale only if it is carried by at least this many elements of its largest one's size.
inline constexpr double kBroadElements = 16;
// By how much the target is scaled, if the tensor is broad enough to tell. `metrics` may be null.
std::optional<double> GainOf(const Metrics* metrics);

// "Max", "Min", "Mean" or "Norm".
std::string_view Name(Statistic statistic);

// Whether an argument names a device, and so is meant to differ.
bool IsDevice(const Value& value);
// Whether it names a device or a dtype: where and how a call computes, not what.
bool IsPlacement(const Value& value);

// What number formats alone explain.

inline constexpr double kLargestFloat16 = 65504;

// The relative error that any operator in this type may add: one rounding, or 8 for wide types, whose sums are not
// kept in a still wider one. 0 for integers.
double Floor(std::optional<DType> dtype);

// The relative L2 error that flushing a tensor's smallest elements can cause, given the root mean square of all.
double Underflow(std::optional<DType> dtype, double rms);

// Both of the above, for the narrower side.
double Floor(const ValuePair& pair, const Difference& difference);

// Whether a pair holds whole numbers, so that no error of it is rounding. Integers against floats do where they are
// further apart than a cast could take them.
bool IsDiscrete(const ValuePair& pair, const Difference& difference);

// Of both runs. 8-bit floats do not count: they hold single tensors, and no run computes in them throughout.
std::optional<DType> NarrowestFloat(const Pairing& pairing);

// The root mean square and the largest magnitude of the golden's elements; 0 where unknown.
double GoldenRms(const ValuePair& pair, const Difference& difference);
double LargestMagnitude(const Value& value);

}  // namespace opdiff
