#include "diagnose/grid.h"

#include <algorithm>
#include <cmath>

#include "opdiff/error.h"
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

}  // namespace

GridSigns FindGridSigns(const MeasuredRuns& runs, const ValuePair& pair) {
  try {
    return SignsOf(*OpenWritten(runs.target, *pair.target), *OpenWritten(runs.golden, *pair.golden));
  } catch (const Error&) {
    return {.reordered = 1};  // What cannot be read shows no grid.
  }
}

}  // namespace opdiff
