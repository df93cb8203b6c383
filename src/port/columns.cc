#include "port/columns.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/text.h"

namespace opdiff::port {
namespace {

// A part of a fused tensor is no smaller than this share of it, and a head has at least so many columns.
constexpr int64_t kMostParts = 128;
constexpr int64_t kLeastHead = 4;
// A gate and its values may alternate, column by column.
constexpr int64_t kMostAlternating = 4;

std::vector<int64_t> DivisorsOf(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor * divisor != number) divisors.push_back(number / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

Columns Box(int64_t start, std::vector<Columns::Axis> axes) {
  std::erase_if(axes, [](const Columns::Axis& axis) { return axis.size == 1; });
  return axes.empty() ? Columns::Range(start, 1) : Columns{start, std::move(axes)};
}

Layout LayoutAt(int64_t start, const Columns::Axis& groups, int64_t length) {
  Layout layout{Box(start, {groups, {length, 1}})};
  for (const int64_t head : DivisorsOf(length)) {
    if (head < kLeastHead || head % 2 != 0) continue;
    const Columns::Axis heads{length / head, head};
    layout.rotated.push_back(Box(start, {groups, heads, {2, 1}, {head / 2, 2}}));
    if (head > kLeastHead) layout.rotated.push_back(Box(start, {groups, heads, {head / 2, 1}, {2, head / 2}}));
  }
  return layout;
}

}  // namespace

std::optional<Columns> Columns::Parse(std::string_view text, int64_t width) {
  const std::vector<std::string_view> terms = SplitTrimmed(text, '+');
  Columns columns{.start = ParseCount(terms[0]).value_or(width)};
  int64_t last = columns.start;
  for (size_t term = 1; term < terms.size() && last < width; ++term) {
    const std::vector<std::string_view> numbers = SplitTrimmed(terms[term], 'x');
    const Axis axis{ParseCount(numbers.front()).value_or(0), ParseCount(numbers.back()).value_or(0)};
    if (numbers.size() != 2 || axis.size < 1 || axis.stride < 1 || axis.size > width / columns.size() ||
        axis.stride > width / std::max<int64_t>(axis.size - 1, 1))
      return std::nullopt;
    last += (axis.size - 1) * axis.stride;
    columns.axes.push_back(axis);
  }
  return last < width && !columns.axes.empty() ? std::optional(columns) : std::nullopt;
}

int64_t Columns::size() const {
  return std::accumulate(axes.begin(), axes.end(), int64_t{1},
                         [](int64_t product, const Axis& axis) { return product * axis.size; });
}

int64_t Columns::At(int64_t index) const {
  int64_t column = start;
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= axis++->size)
    column += index % axis->size * axis->stride;
  return column;
}

std::vector<uint32_t> Columns::List() const {
  std::vector<uint32_t> list = {static_cast<uint32_t>(start)};
  list.reserve(static_cast<size_t>(size()));
  for (size_t axis = axes.size(); axis-- > 0;) {
    const size_t inner = list.size();
    for (size_t at = 0; at < inner * static_cast<size_t>(axes[axis].size - 1); ++at)
      list.push_back(list[at] + static_cast<uint32_t>(axes[axis].stride));
  }
  return list;
}

std::string Columns::Text() const {
  std::string text = std::to_string(start);
  for (const Axis& axis : axes) text += Format(" + {}x{}", axis.size, axis.stride);
  return text;
}

std::string Columns::Words(int64_t width) const {
  // The last two axes of a rotated layout span one head, whose columns they take in another order.
  const size_t count = axes.size();
  const bool rotated = count >= 2 && axes[count - 2].stride == 1 && axes.back().stride == axes[count - 2].size;
  std::vector<Axis> outer(axes.begin(), axes.end() - (rotated ? 2 : 0));
  int64_t length = rotated ? axes[count - 2].size * axes.back().size : 1;
  const std::string order = !rotated ? ""
                                     : Format("with the {} of each {} {}", axes.back().stride == 2 ? "halves" : "pairs",
                                              length, axes.back().stride == 2 ? "interleaved" : "split into halves");
  for (; !outer.empty() && outer.back().stride == length; outer.pop_back()) length *= outer.back().size;
  if (outer.size() > 1) return Format("columns {}", Text());
  if (length == width) return rotated ? Format("columns, {},", order) : "";
  const std::string range =
      length == 1 ? Format("column {}", start) : Format("columns {}-{}", start, start + length - 1);
  return range + (outer.empty() ? "" : Format(" of every {}", outer[0].stride)) +
         (rotated ? Format(", {},", order) : "");
}

std::vector<Layout> LayoutsOf(int64_t narrow, int64_t wide) {
  if (narrow == wide) return {LayoutAt(0, {}, narrow)};
  std::vector<Layout> layouts;
  for (const int64_t groups :
       wide <= kMostParts * narrow ? DivisorsOf(std::gcd(narrow, wide)) : std::vector<int64_t>()) {
    const int64_t length = narrow / groups;
    const int64_t stride = wide / groups;
    if (length < kLeastHead && (length > 1 || stride > kMostAlternating)) continue;
    const int64_t common = std::gcd(length, stride);
    const int64_t step = stride <= kMostParts * common ? common : length;
    for (int64_t start = 0; start < stride - length; start += step)
      layouts.push_back(LayoutAt(start, {groups, stride}, length));
    layouts.push_back(LayoutAt(stride - length, {groups, stride}, length));
  }
  return layouts;
}

}  // namespace opdiff::port
