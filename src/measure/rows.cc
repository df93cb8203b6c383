#include "measure/rows.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace opdiff {
namespace {

// The bits of a positive float rise with it, so their top ones are a logarithm: 8 of the exponent, then 2 more.
constexpr int kOctaveShift = 23;
constexpr int kQuarterShift = 21;
constexpr float kLeastRatio = 0x1p-32F;
constexpr float kLargestRatio = 0x1.fp7F;
constexpr uint32_t kFirstQuarter = std::bit_cast<uint32_t>(kLeastRatio) >> kQuarterShift;

float Narrowed(double number) {
  return static_cast<float>(std::min<double>(number, std::numeric_limits<float>::max()));
}

// The bucket that holds the median, or the lower of the two in the middle.
template <typename Buckets, typename Count>
size_t MedianBucket(const Buckets& buckets, size_t first, Count count) {
  uint64_t rows = 0;
  for (size_t i = first; i < buckets.size(); ++i) rows += count(buckets[i]);
  size_t median = first;
  for (uint64_t seen = count(buckets[first]); 2 * seen < rows;) seen += count(buckets[++median]);
  return median;
}

}  // namespace

uint64_t RowElements(const Shape& shape) {
  // A short row costs as much as a long one, which matters only in a large tensor.
  const uint64_t least = CountElements(shape).value_or(0) > (1 << 16) ? 32 : 2;
  uint64_t elements = 1;
  for (size_t axis = shape.size(); axis-- > 0 && elements < least;) elements *= static_cast<uint64_t>(shape[axis]);
  return std::max<uint64_t>(elements, 1);
}

void RowHistogram::Add(const RowExtremes& row) {
  if (row.magnitude == 0 && row.error == 0) return;
  const float ratio = Narrowed(row.error / row.magnitude);
  ++by_ratio_[(std::bit_cast<uint32_t>(std::clamp(ratio, kLeastRatio, kLargestRatio)) >> kQuarterShift) -
              kFirstQuarter];
  Octave& octave = by_magnitude_[std::bit_cast<uint32_t>(Narrowed(row.magnitude)) >> kOctaveShift];
  octave = {octave.rows + 1, std::max(octave.worst_ratio, ratio), std::max(octave.worst_error, Narrowed(row.error))};
}

void RowHistogram::Add(const RowHistogram& other) {
  for (size_t i = 0; i < by_ratio_.size(); ++i) by_ratio_[i] += other.by_ratio_[i];
  for (size_t i = 0; i < by_magnitude_.size(); ++i) {
    Octave& own = by_magnitude_[i];
    const Octave& more = other.by_magnitude_[i];
    own = {own.rows + more.rows, std::max(own.worst_ratio, more.worst_ratio),
           std::max(own.worst_error, more.worst_error)};
  }
}

void RowHistogram::Finish(Metrics& metrics) const {
  const auto quarter = static_cast<uint32_t>(MedianBucket(by_ratio_, 0, std::identity()));
  metrics.typical_row_error = quarter == 0 ? 0 : std::bit_cast<float>((quarter + kFirstQuarter) << kQuarterShift);
  const auto* far = by_ratio_.begin() + ((std::bit_cast<uint32_t>(kFarRow) >> kQuarterShift) - kFirstQuarter);
  const auto rows = [&](const uint64_t* first) {
    return static_cast<float>(std::accumulate(first, by_ratio_.end(), uint64_t{0}));
  };
  metrics.far_rows = rows(far) / std::max(1.0F, rows(by_ratio_.begin()));
  const size_t median = MedianBucket(by_magnitude_, 1, [](const Octave& octave) { return octave.rows; });
  if (by_magnitude_[median].rows == 0) return;  // The golden has no number that float32 can hold.
  const auto typical = std::bit_cast<float>(static_cast<uint32_t>(median) << kOctaveShift);
  for (size_t i = 0; i < by_magnitude_.size(); ++i) {
    const Octave& octave = by_magnitude_[i];
    if (octave.rows == 0) continue;
    metrics.worst_row_error =
        std::max(metrics.worst_row_error, i < median ? octave.worst_error / typical : octave.worst_ratio);
  }
}

}  // namespace opdiff
