#include "diagnose/grid.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr uint64_t kMostRows = 64;
constexpr uint64_t kMostColumns = 256;
// The fewest neighbours that share a scale in any usual format.
constexpr size_t kGroup = 16;

using Place = std::pair<double, double>;  // The golden's number, then the target's.

void AddGroup(std::vector<Place> group, GridSigns& signs) {
  std::erase_if(group, [](const Place& place) { return !std::isfinite(place.first + place.second); });
  std::sort(group.begin(), group.end());
  for (size_t i = 1; i < group.size(); ++i) {
    const auto [golden, target] = group[i];
    if (target < group[i - 1].second) ++signs.reordered;
    // Pruning merges at zero, and bfloat16 within its own step.
    const bool apart = target != 0 && golden - group[i - 1].first > 0x1p-7 * std::abs(target);
    if (apart && target == group[i - 1].second) ++signs.merged;
  }
}

GridSigns SignsAlong(const std::vector<Place>& corner, size_t lines, size_t line_stride, size_t stride) {
  GridSigns signs;
  const size_t length = corner.size() / lines;
  for (size_t line = 0; line < lines; ++line) {
    for (size_t first = 0; first < length; first += kGroup) {
      std::vector<Place> group;
      for (size_t i = first; i < std::min(length, first + kGroup); ++i)
        group.push_back(corner[line * line_stride + i * stride]);
      AddGroup(std::move(group), signs);
    }
  }
  return signs;
}

}  // namespace

double HalfStep(Quantization format) {
  constexpr double kHalfSteps[] = {0, 1.0 / 254, 1.0 / 14, 1.0 / 28};
  return kHalfSteps[static_cast<size_t>(format)];
}

GridSigns SignsOf(const Tensor& target, const Tensor& golden) {
  if (target.shape().empty() || target.elements() == 0) return {};
  const auto all_rows = static_cast<uint64_t>(target.shape()[0]);
  const uint64_t all_columns = target.elements() / all_rows;
  const size_t rows = std::min(all_rows, kMostRows);
  const size_t columns = std::min(all_columns, kMostColumns);
  std::vector<Place> corner;
  for (size_t row = 0; row < rows; ++row) {
    const std::vector<double> t = ReadNumbers<double>(target, row * all_columns, columns);
    const std::vector<double> g = ReadNumbers<double>(golden, row * all_columns, columns);
    for (size_t i = 0; i < columns; ++i) corner.emplace_back(g[i], t[i]);
  }
  const GridSigns by_row = SignsAlong(corner, rows, columns, 1);
  const GridSigns by_column = SignsAlong(corner, columns, 1, columns);
  const bool rows_win = by_row.KeepsOrder() && (!by_column.KeepsOrder() || by_row.merged >= by_column.merged);
  return rows_win ? by_row : by_column;
}

double ShareOfScales(const Tensor& target, const Tensor& golden) {
  // Where few codes are in use, even rounding acts as a factor.
  constexpr size_t kFewestCodes = 5;
  constexpr size_t kFewestGroups = 32;
  const auto rows = static_cast<uint64_t>(target.shape()[0]);
  const uint64_t all_columns = target.elements() / rows;
  const size_t columns = std::min(all_columns, 4 * kMostColumns);
  double explained = 0;
  double total = 0;
  size_t groups = 0;
  for (uint64_t row = 0; row < rows; row += rows / kMostRows + 1) {
    const std::vector<double> t = ReadNumbers<double>(target, row * all_columns, columns);
    const std::vector<double> g = ReadNumbers<double>(golden, row * all_columns, columns);
    for (size_t first = 0; first + kGroup <= columns; first += kGroup) {
      double along = 0;
      double errors = 0;
      double squares = 0;
      for (size_t i = first; i < first + kGroup; ++i) {
        along += (t[i] - g[i]) * g[i];
        errors += (t[i] - g[i]) * (t[i] - g[i]);
        squares += g[i] * g[i];
      }
      if (!(squares > 0) || !std::isfinite(errors) || std::set(&t[first], &t[first] + kGroup).size() < kFewestCodes)
        continue;
      explained += along * along / squares / squares;
      total += errors / squares;
      ++groups;
    }
  }
  return groups >= kFewestGroups && total > 0 ? explained / total : 0;
}

double ShareByRows(const Tensor& tensor) {
  if (tensor.shape().empty() || tensor.elements() == 0) return 1;
  const auto length = static_cast<uint64_t>(tensor.shape().back());
  const uint64_t rows = tensor.elements() / length;
  double squares = 0;
  double widest = 0;
  for (uint64_t row = 0; row < rows; ++row) {
    const auto [least, most] = std::ranges::minmax(ReadNumbers<float>(tensor, row * length, length));
    squares += std::pow(most - least, 2);
    widest = std::max<double>(widest, most - least);
  }
  return widest > 0 ? std::sqrt(squares / static_cast<double>(rows)) / widest : 1;
}

}  // namespace opdiff
