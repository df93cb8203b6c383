#include "diagnose/replay/residual.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "diagnose/masks.h"
#include "diagnose/replay/narrowing.h"
#include "measure/accumulator.h"
#include "opdiff/error.h"
#include "tensor/mask.h"

namespace opdiff::replay {
namespace {

// Elements that are judged by their common size.
constexpr size_t kNeighbours = 256;

struct ResidualSums {
  double distance = 0;  // These two are sums of squares.
  double norm = 0;
  uint64_t count = 0;
  bool broken = false;  // A recorded NaN or infinity where every dtype could hold the right value.
  // The worst element is judged once the size of all is known, so the likeliest few are kept.
  struct Suspect {
    double difference;
    double scale;
  };
  Suspect largest = {0, 1};
  Suspect most_relative = {0, 1};
  // Places that may hold a mask of -1e4 count here alone, lest they swamp the scores.
  double deep_distance = 0;
  double deep_norm = 0;
  Suspect largest_deep = {0, 1};

  void AddDeep(double difference, double magnitude) {
    deep_distance += difference * difference;
    deep_norm += magnitude * magnitude;
    if (difference > largest_deep.difference) largest_deep = {difference, magnitude};
  }

  // Zeroes the places that are not finite or may be masked, once they are counted apart.
  void SetAside(double* recorded, double* computed, size_t size) {
    for (size_t i = 0; i < size; ++i) {
      const double difference = recorded[i] - computed[i];
      const double higher = std::max(recorded[i], computed[i]);
      if (std::isfinite(difference) && higher > kShallowMask) continue;
      broken = broken || (!std::isfinite(recorded[i]) && std::abs(computed[i]) < -kPossiblyMask);
      if (std::isfinite(difference) && higher > kPossiblyMask) AddDeep(std::abs(difference), -computed[i]);
      recorded[i] = computed[i] = 0;
    }
  }

  // Both must have room for Padded(size).
  void Add(double* recorded, double* computed, size_t size) {
    const Kernel& kernel = SupportedKernels().front();
    for (size_t i = size; i < Padded(size); ++i) recorded[i] = computed[i] = 0;
    Sums<double> own = kernel.float64.sum_without_ratios(recorded, computed, Padded(size));
    if (!std::isfinite(own.difference_squares) || own.magnitudes.golden >= -kShallowMask) {
      SetAside(recorded, computed, size);
      own = kernel.float64.sum_without_ratios(recorded, computed, Padded(size));
    }
    distance += own.difference_squares;
    norm += own.golden_squares;
    count += size;
    const double local = std::sqrt(own.golden_squares / static_cast<double>(size));
    const double typical = std::sqrt(norm / static_cast<double>(count));
    const auto worse = [&](double difference, double scale) {
      return difference * (most_relative.scale + typical) > most_relative.difference * (scale + typical);
    };
    const auto has_worse = [&] {
      std::array<double, kNeighbours> excess;
      const double worst = most_relative.difference / (most_relative.scale + typical);
      return kernel.sort_out_noise(recorded, computed, Padded(size), worst, local + typical, excess.data()).worst > 0;
    };
    if (own.max_absolute_error <= largest.difference && !(worse(own.max_absolute_error, local) && has_worse())) return;
    for (size_t i = 0; i < size; ++i) {
      const Suspect suspect = {std::abs(recorded[i] - computed[i]), std::abs(computed[i]) + local};
      if (suspect.difference > largest.difference) largest = suspect;
      if (worse(suspect.difference, suspect.scale)) most_relative = suspect;
    }
  }

  Residual Finish() const {
    if (distance + deep_distance == 0 && !broken) return {};
    if (norm + deep_norm == 0 || broken) return {std::numeric_limits<double>::infinity(), 0};
    const double rest_rms = std::sqrt(norm / static_cast<double>(count));
    const double rms = std::sqrt((norm + deep_norm) / static_cast<double>(count));
    const bool masked = deep_norm > 0 && distance > 0 && DwarfedByMask(rest_rms, kShallowMask);
    const auto relative = [](const Suspect& suspect, double size) {
      return suspect.difference / (suspect.scale + size);
    };
    const double rest_size = masked ? rest_rms : rms;
    return {std::sqrt(masked ? std::max(distance / norm, deep_distance / deep_norm)
                             : (distance + deep_distance) / (norm + deep_norm)),
            std::max({relative(largest, rest_size), relative(most_relative, rest_size), relative(largest_deep, rms)})};
  }
};

// Calls `visit` with each block of both arrays, until it returns false. Returns whether it came to the end.
template <typename Visit>
bool ForEachBlock(const PreparedReplay& attempt, Visit visit) {
  const uint64_t size = attempt.recorded.size();
  std::vector<double> recorded(Padded(std::min<uint64_t>(size, kBlock)));
  std::vector<double> computed(recorded.size());
  // A formula that does not fit shows in the first few elements.
  const uint64_t first_count = attempt.exact_in ? kBlock : kNeighbours;
  for (uint64_t first = 0, count = 0; first < size; first += count) {
    count = std::min<uint64_t>(size - first, first == 0 ? first_count : kBlock - first % kBlock);
    attempt.recorded.Fill(first, count, recorded.data());
    attempt.computed.Fill(first, count, computed.data());
    if (!visit(recorded.data(), computed.data(), count)) return false;
  }
  return true;
}

std::optional<Residual> EvaluateRounded(const PreparedReplay& attempt, double give_up) {
  ResidualSums sums;
  const bool ended = ForEachBlock(attempt, [&](double* recorded, double* computed, size_t count) {
    for (size_t at = 0; at < count; at += kNeighbours)
      sums.Add(recorded + at, computed + at, std::min<size_t>(kNeighbours, count - at));
    return !(sums.distance > give_up * give_up);
  });
  return ended ? std::optional(sums.Finish()) : std::nullopt;
}

// Nearly every output is right, so sizes are summed in a second pass, and only if an element is wrong.
std::optional<Residual> EvaluateExact(const PreparedReplay& attempt, DType type) {
  bool blurred = false;  // A float64 cannot tell the largest integers from their neighbours.
  const bool right = ForEachBlock(attempt, [&](const double* recorded, const double* computed, size_t count) {
    if (IsExact(type) && SizeOf(type) == 8)
      blurred = blurred || std::any_of(computed, computed + count, [](double x) { return std::abs(x) >= 0x1p53; });
    return std::memcmp(recorded, computed, count * sizeof(double)) == 0 ||
           std::equal(recorded, recorded + count, computed, [=](double a, double b) { return IsCast(a, b, type); });
  });
  if (right) return blurred ? std::nullopt : std::optional(Residual{});
  double distance = 0;
  double norm = 0;
  double worst = 0;
  ForEachBlock(attempt, [&](const double* recorded, const double* computed, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const bool fits = IsCast(recorded[i], computed[i], type);
      const bool is_mask = fits && !IsExact(type) && computed[i] <= kShallowMask;
      if (std::isfinite(computed[i]) && !is_mask) norm += computed[i] * computed[i];
      if (fits) continue;
      const double difference = std::abs(recorded[i] - computed[i]);
      distance += difference * difference;
      worst = std::max(worst, difference / (std::abs(recorded[i]) + std::abs(computed[i])));
    }
    return true;
  });
  const double error = std::sqrt(distance / norm);
  return Residual{std::isnan(error) ? std::numeric_limits<double>::infinity() : error, worst};
}

}  // namespace

std::optional<Residual> Evaluate(const PreparedReplay& attempt, double give_up) {
  try {
    return attempt.exact_in ? EvaluateExact(attempt, *attempt.exact_in) : EvaluateRounded(attempt, give_up);
  } catch (const CannotReplay&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace opdiff::replay
