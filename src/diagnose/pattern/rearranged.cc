// Errors that put the right values in the wrong places.
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "diagnose/pattern/shapes.h"
#include "diagnose/replay/products.h"

namespace opdiff::pattern {
namespace {

using replay::Array;

// Moving elements leaves the sum of their squares as it was.
bool CouldBeRearranged(const Subject& subject, const Survey& survey) {
  const Moments& all = survey.all;
  return subject.actual.size() <= replay::kMaxHeld &&
         std::abs(2 * all.correlation + all.error_squared) <
             0.2 * all.error_squared + 2 * subject.noise * all.reference_squared;
}

double SquaredDistance(const double* a, const double* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::isfinite(a[i] - b[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : 0;
  return sum;
}

bool Explains(const Subject& subject, const Survey& survey, const Array& rearranged) {
  const std::vector<double>& actual = subject.actual.Whole();
  return SquaredDistance(actual.data(), rearranged.Whole().data(), actual.size()) <
         (1 - kExplained) * survey.all.error_squared;
}

// For each slice of the actual tensor, the reference's that it is; empty unless they match one to one. Slices are
// told apart by short random projections.
std::vector<size_t> MatchSlices(const Array& actual, const Array& reference) {
  constexpr int64_t kSketchWidth = 16;
  const Array sketches[] = {Fold(actual, 1, kSketchWidth), Fold(reference, 1, kSketchWidth)};
  const auto width = static_cast<size_t>(sketches[0].Length(1));
  const auto count = static_cast<size_t>(actual.Length(0));
  std::vector<size_t> sources(count);
  std::vector<bool> taken(count);
  for (size_t i = 0; i < count; ++i) {
    const auto distance = [&](size_t j) {
      return SquaredDistance(&sketches[0].Whole()[i * width], &sketches[1].Whole()[j * width], width);
    };
    size_t best = taken[i] ? count : i;
    double least = taken[i] ? INFINITY : distance(i);
    for (size_t j = 0; j < count; ++j) {
      if (const double own = taken[j] ? INFINITY : distance(j); own < least) {
        best = j;
        least = own;
      }
    }
    if (best == count) return {};
    sources[i] = best;
    taken[best] = true;
  }
  return sources;
}

}  // namespace

Found OtherAxes(const Subject& subject, const Survey& survey, const Shape& reference_shape) {
  constexpr size_t kMostAxes = 6;
  const Shape& shape = subject.actual.shape();
  if (SameSqueezed(shape, reference_shape) || shape.size() != reference_shape.size() || shape.size() > kMostAxes ||
      !CouldBeRearranged(subject, survey))
    return std::nullopt;
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  while (std::next_permutation(order.begin(), order.end())) {
    const Array moved = Permute(subject.reference.Reshaped(reference_shape), order);
    if (moved.shape() != shape || !Explains(subject, survey, moved)) continue;
    return Description{Pattern::kTranspose,
                       Format("a transpose: it is {}, which is the golden's {} with its axes in the order {}",
                              ShapeText(shape), ShapeText(reference_shape), ShapeText({order.begin(), order.end()}))};
  }
  return std::nullopt;
}

Found Transposed(const Subject& subject, const Survey& survey) {
  if (!CouldBeRearranged(subject, survey)) return std::nullopt;
  const Shape& shape = subject.actual.shape();
  for (size_t second = shape.size(); second-- > 1;) {
    for (size_t first = second; first-- > 0;) {
      if (shape[first] == 1 || shape[second] == 1) continue;
      const Array swapped = SwapAxes(subject.reference, static_cast<int64_t>(first), static_cast<int64_t>(second));
      if (Explains(subject, survey, swapped)) {
        return Description{Pattern::kTranspose,
                           Format("a transpose: axes {} and {} of {} are swapped", first, second, ShapeText(shape))};
      }
    }
  }
  return std::nullopt;
}

Found Permuted(const Subject& subject, const Survey& survey) {
  constexpr int64_t kLongestAxis = 4096;
  if (!CouldBeRearranged(subject, survey)) return std::nullopt;
  const Shape& shape = subject.actual.shape();
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t length = shape[axis];
    if (length == 1 || length > kLongestAxis) continue;
    const auto slices = [&](const Array& array) {
      return SwapAxes(array, 0, static_cast<int64_t>(axis)).Reshaped({length, -1});
    };
    const Subject sliced{slices(subject.actual), slices(subject.reference)};
    const std::vector<size_t> sources = MatchSlices(sliced.actual, sliced.reference);
    if (sources.empty()) continue;
    const auto width = static_cast<uint64_t>(sliced.actual.Length(1));
    const Array moved =
        GatherRows(sliced.reference, sliced.actual.shape(), 1, [&](uint64_t row) { return sources[row] * width; });
    // Single numbers can be matched to any others of like spread, so they must agree closely.
    const double left = SquaredDistance(sliced.actual.Whole().data(), moved.Whole().data(), moved.size());
    if (!Explains(sliced, survey, moved) ||
        (width < 4 && left > subject.noise * subject.noise * survey.all.reference_squared))
      continue;
    size_t first = 0;
    while (first + 1 < sources.size() && sources[first] == first) ++first;
    std::string held;
    for (size_t i = first; i < std::min(sources.size(), first + 6); ++i)
      held += Format("{}{}", i == first ? "" : ", ", sources[i]);
    return Description{Pattern::kPermutation,
                       Format("a permutation along axis {} of {}: from index {} on it holds the right slices {}{}",
                              axis, ShapeText(shape), first, held, first + 6 < sources.size() ? ", ..." : "")};
  }
  return std::nullopt;
}

}  // namespace opdiff::pattern
