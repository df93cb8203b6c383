#include "weights/rescaled.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "opdiff/error.h"
#include "weights/corner.h"
#include "weights/names.h"
#include "weights/rounding.h"

namespace opdiff::weights {
namespace {

constexpr uint64_t kRows = 128;
constexpr uint64_t kColumns = 1024;
// What is left beside the scales may be so many times the noise of the format, or of bfloat16 if there is none.
constexpr double kMostLeft = 2.3;
constexpr double kFloatNoise = 0.004;

// The logarithms of some scales, without their order and their common factor.
struct Profile {
  double spread = 0;  // Between the lowest tenth and the highest.
  double chance = 0;  // What rounding alone may give it.

  bool Varies() const { return spread > chance; }
  // Two samples of one set of scales differ a good deal.
  bool MayUndo(const Profile& other) const {
    constexpr double kSampling = 2;
    return Varies() && spread < kSampling * other.spread + chance && other.spread < kSampling * spread + other.chance;
  }
};

Profile ProfileOf(std::vector<double> scales, double noise) {
  std::erase_if(scales, [](double scale) { return !(scale > 0 && std::isfinite(scale)); });
  if (scales.empty()) return {};
  std::ranges::sort(scales);
  const size_t tail = scales.size() / 10;
  return {std::log(scales[scales.size() - 1 - tail] / scales[tail]), 5 * noise};
}

struct Scales {
  bool explain = false;
  Profile outputs;
  Profile inputs;
};

// Gemma's norms store their gains less one.
Scales OfVector(const Suspect& suspect) {
  const uint64_t count = std::min(suspect.target->elements(), 8 * kColumns);
  const std::vector<double> target = ReadNumbers<double>(*suspect.target, 0, count);
  const std::vector<double> golden = ReadNumbers<double>(*suspect.golden, 0, count);
  for (const double added : {0, 1}) {
    std::vector<double> scales(count);
    std::ranges::transform(target, golden, scales.begin(),
                           [&](double t, double g) { return t == g ? 1 : (t + added) / (g + added); });
    if (100 * std::ranges::count_if(scales, [](double scale) { return !(scale > 0); }) <= std::ssize(scales))
      return {true, ProfileOf(std::move(scales), kFloatNoise / 2)};
  }
  return {};
}

// Fits a scale to each row and each column in turn, by least squares.
Scales OfMatrix(const Suspect& suspect) {
  const uint64_t stride = suspect.target->elements() / suspect.target->shape().back() / kRows + 1;
  const Corner target(*suspect.target, kRows, kColumns, stride);
  const Corner golden(*suspect.golden, kRows, kColumns, stride);
  std::array scales = {std::vector<double>(target.rows, 1), std::vector<double>(target.columns, 1)};
  const auto for_each = [&](const auto& visit) {
    for (size_t row = 0; row < target.rows; ++row) {
      for (size_t column = 0; column < target.columns; ++column)
        visit(std::array{row, column}, target.At(row, column),
              golden.At(row, column) * scales[0][row] * scales[1][column]);
    }
  };
  for (const size_t axis : {1, 0, 1, 0}) {
    std::vector<std::array<double, 2>> sums(scales[axis].size());
    for_each([&](std::array<size_t, 2> at, double own, double fitted) {
      sums[at[axis]][0] += own * fitted;
      sums[at[axis]][1] += fitted * fitted;
    });
    for (size_t at = 0; at < sums.size(); ++at) scales[axis][at] *= sums[at][1] > 0 ? sums[at][0] / sums[at][1] : 1;
  }
  double left = 0;
  double all = 0;
  for_each([&](std::array<size_t, 2>, double own, double fitted) {
    left += (own - fitted) * (own - fitted);
    all += fitted * fitted;
  });
  left = std::sqrt(left / all);
  // The target is on its grid already, and another grid of that size gives it as much noise again.
  const double noise =
      kFloatNoise + (suspect.quantized ? NoiseOf(suspect.quantized->format(), *suspect.target, suspect.magnitude) : 0);
  return {left <= kMostLeft * noise, ProfileOf(std::move(scales[0]), left / std::sqrt(target.columns)),
          ProfileOf(std::move(scales[1]), left / std::sqrt(target.rows))};
}

// "model.layers.3." of "model.layers.3.mlp.up_proj.weight".
std::string_view LayerOf(std::string_view name) {
  const size_t number = FamilyOf(name, 1).find('*');
  return number == std::string::npos ? "" : name.substr(0, name.find_first_not_of("0123456789", number));
}

}  // namespace

std::vector<bool> FindRescaled(const std::vector<Suspect>& suspects, WorkerPool& pool) {
  std::vector<Scales> scales(suspects.size());
  pool.ForEach(suspects.size(), [&](size_t index) {
    try {
      scales[index] =
          suspects[index].target->shape().size() < 2 ? OfVector(suspects[index]) : OfMatrix(suspects[index]);
    } catch (const Error&) {
      // It stays a suspect.
    }
  });
  std::map<std::string_view, std::vector<size_t>> layers;
  for (size_t index = 0; index < suspects.size(); ++index) layers[LayerOf(suspects[index].name)].push_back(index);
  std::vector<bool> rescaled(suspects.size());
  for (const auto& [layer, members] : layers) {
    for (const size_t index : members) {
      const auto is_undone = [&, &others = members](Profile Scales::*own, Profile Scales::*other) {
        return std::ranges::any_of(
            others, [&](size_t peer) { return peer != index && (scales[index].*own).MayUndo(scales[peer].*other); });
      };
      rescaled[index] = scales[index].explain &&
                        (is_undone(&Scales::inputs, &Scales::outputs) || is_undone(&Scales::outputs, &Scales::inputs));
    }
  }
  return rescaled;
}

}  // namespace opdiff::weights
