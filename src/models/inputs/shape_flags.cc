#include "models/inputs/shape_flags.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "models/options.h"

namespace opdiff {
namespace {

using Sizes = std::vector<int64_t>;

struct Flag {
  std::string_view name;
  std::string_view form;
  bool ranges;
};
constexpr Flag kShapeFlag{"--input-shape", "write it as 'ids:1,128;mask:1,128'", false};
constexpr Flag kRangeFlag{"--shape-range", "write each size as 8, 1~4, 8~64~8 or the list 224-256", true};

struct Entry {
  std::string name;
  std::vector<Sizes> axes;
};

[[noreturn]] void FailTooMany(std::string_view text) {
  FailOption("{}: '{}' gives more than {} runs; use a step, as in 8~512~8, or a list, as in 8-64-512", kRangeFlag.name,
             Printable(text, 80), Grouped(kMaxSamples));
}

Sizes ParseAxis(std::string_view text, const Flag& flag) {
  const bool is_range = Contains(text, "~");
  Sizes numbers;
  for (const std::string_view piece : ListItems(text, is_range ? '~' : '-')) {
    numbers.push_back(ParseCount(piece).value_or(-1));
  }
  const size_t most = !flag.ranges ? 1 : is_range ? 3 : kMaxSamples;
  if (numbers.empty() || numbers.size() > most || std::ranges::count(numbers, -1) > 0) {
    FailOption("{}: '{}' is not a size; {}", flag.name, Printable(text, 40), flag.form);
  }
  Sizes sizes;
  if (!is_range) {
    for (const int64_t size : numbers) {
      if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
    }
    return sizes;
  }
  const int64_t step = numbers.size() == 3 ? numbers[2] : 1;
  if (step == 0 || numbers[0] > numbers[1]) {
    FailOption("{}: '{}' is empty; write FIRST~LAST~STEP, with FIRST at most LAST and a STEP above 0", flag.name, text);
  }
  const int64_t steps = (numbers[1] - numbers[0]) / step;
  if (steps >= static_cast<int64_t>(kMaxSamples)) FailTooMany(text);
  for (int64_t i = 0; i <= steps; ++i) sizes.push_back(numbers[0] + i * step);
  return sizes;
}

std::vector<Entry> ParseEntries(std::string_view text, const Flag& flag) {
  std::vector<Entry> entries;
  for (const std::string_view piece : ListItems(text, ';')) {
    if (piece.empty()) continue;
    const size_t colon = piece.rfind(':');
    if (colon == std::string_view::npos || colon == 0) {
      FailOption("{}: '{}' does not start with an input's name and a colon; {}", flag.name, Printable(piece, 80),
                 kShapeFlag.form);
    }
    Entry entry{.name = std::string(piece.substr(0, colon))};
    if (std::ranges::count(entries, entry.name, &Entry::name) > 0) {
      FailOption("{}: names {} twice; give each input once", flag.name, Printable(entry.name, 80));
    }
    const auto axes = ListItems(piece.substr(colon + 1), ',');
    if (axes.size() > kMaxAxes)
      FailOption("{}: gives {} more than {} axes", flag.name, Printable(entry.name, 80), kMaxAxes);
    for (const std::string_view axis : axes) entry.axes.push_back(ParseAxis(axis, flag));
    entries.push_back(std::move(entry));
  }
  if (entries.empty() && !text.empty()) FailOption("{}: names no input; {}", flag.name, kShapeFlag.form);
  return entries;
}

std::vector<NamedShapes> Expand(std::string_view text, const Flag& flag) {
  const std::vector<Entry> entries = ParseEntries(text, flag);
  size_t count = 1;
  for (const Entry& entry : entries) {
    for (const Sizes& sizes : entry.axes) {
      count *= sizes.size();
      if (count > kMaxSamples) FailTooMany(text);
    }
  }
  std::vector<NamedShapes> points(count);
  for (size_t point = 0; point < count; ++point) {
    size_t period = count;
    for (const Entry& entry : entries) {
      Shape shape;
      for (const Sizes& sizes : entry.axes) {
        period /= sizes.size();
        shape.push_back(sizes[point / period % sizes.size()]);
      }
      points[point].push_back({entry.name, std::move(shape)});
    }
  }
  return points;
}

}  // namespace

NamedShapes ParseShapes(std::string_view text) { return Expand(text, kShapeFlag).front(); }

std::vector<NamedShapes> ExpandShapeRanges(std::string_view text) { return Expand(text, kRangeFlag); }

std::string ShapesText(const NamedShapes& shapes) {
  std::string text;
  for (const auto& [name, shape] : shapes) {
    if (!text.empty()) text += ';';
    text += name + ':' + JoinedAxes(shape, ",");
  }
  return text;
}

}  // namespace opdiff
