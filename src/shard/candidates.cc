#include "shard/candidates.h"

#include <algorithm>

#include "shard/assemble.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

constexpr int32_t kNoAxis = -1;
constexpr int32_t kMostSections = 64;
constexpr int32_t kMostQueriesForAKey = 32;

// Whether the first or the last `copies` ranks hold the same, so that one wrong copy does not hide the layout.
bool HeldBySeveral(const Cell& cell, size_t copies) {
  const auto alike = [&](size_t first) {
    const auto group = std::span(cell.held).subspan(first, copies);
    return std::ranges::all_of(
        group, [&](const Value* value) { return value != nullptr && value->statistics == group[0]->statistics; });
  };
  return alike(0) || alike(cell.side->grid.tensor - copies);
}

std::vector<Cut> CutsAlong(const Cell& cell, Level level, int32_t axis) {
  const Side& other = *cell.partner->side;
  const size_t width = cell.side->Width(level);
  if (InStep(*cell.side, other, level))
    return axis == kNoAxis ? std::vector{Cut{.kind = Kind::kPaired}} : std::vector<Cut>();
  if (axis == kNoAxis || width == 1) return {Cut{}};
  std::vector<Cut> cuts = {{.axis = axis, .kind = Kind::kSlice}};
  for (size_t copies = 2; level == Level::kTensor && copies < width; ++copies) {
    if (width % copies == 0 && (cell.is_gradient || HeldBySeveral(cell, copies)))
      cuts.push_back({.axis = axis, .copies = static_cast<int32_t>(copies), .kind = Kind::kSlice});
  }
  if (other.Width(level) > 1 && cell.Alike(level)) cuts.emplace_back();
  return cuts;
}

struct Shaped {
  Form form;
  Shape shape;
};

std::vector<Shaped> ShapesAlong(const Cell& cell, int32_t tensor_axis, int32_t data_axis) {
  std::vector<Shaped> found;
  for (const Cut& tensor : CutsAlong(cell, Level::kTensor, tensor_axis)) {
    for (const Cut& data : CutsAlong(cell, Level::kData, data_axis)) {
      const Form form{.placement = {tensor, data},
                      .adds_copies = tensor.copies > 1 && !HeldBySeveral(cell, static_cast<size_t>(tensor.copies))};
      if (std::optional<Shape> shape = ShapeOf(cell, form)) found.push_back({form, std::move(*shape)});
    }
  }
  return found;
}

// Runs may fold axes differently, as [tokens, width] and [batch, sequence, width].
bool SameSize(const Shaped& a, const Shaped& b) {
  const bool whole = !a.form.Divided() && !b.form.Divided();
  return a.shape.size() == b.shape.size() && !whole ? a.shape == b.shape
                                                    : CountElements(a.shape) == CountElements(b.shape);
}

// A vocabulary is padded to a multiple of the ranks, by less than its size.
bool CutPadding(Shaped& longer, const Shaped& shorter) {
  const Cut& cut = longer.form.placement.tensor;
  if (cut.kind != Kind::kSlice || cut.copies > 1 || longer.shape.size() != shorter.shape.size()) return false;
  Shape shape = longer.shape;
  const int64_t kept = shape[cut.axis] = shorter.shape[cut.axis];
  if (shape != shorter.shape || longer.shape[cut.axis] <= kept || longer.shape[cut.axis] >= 2 * kept) return false;
  longer.form.placement.padded = true;
  longer.form.kept = kept;
  return true;
}

void AddFits(const Cell& target, const Cell& golden, int32_t tensor_axis, int32_t data_axis, std::vector<Forms>& exact,
             std::vector<Forms>& padded) {
  const std::vector<Shaped> golden_shapes = ShapesAlong(golden, tensor_axis, data_axis);
  for (const Shaped& target_shape : ShapesAlong(target, tensor_axis, data_axis)) {
    for (Shaped b : golden_shapes) {
      Shaped a = target_shape;
      const auto slices = [&](Level level) { return a.form.Is(level, Kind::kSlice) || b.form.Is(level, Kind::kSlice); };
      if (slices(Level::kTensor) != (tensor_axis != kNoAxis) || slices(Level::kData) != (data_axis != kNoAxis))
        continue;
      if (SameSize(a, b)) {
        exact.push_back({a.form, b.form});
      } else if (CutPadding(a, b) || CutPadding(b, a)) {
        padded.push_back({a.form, b.form});
      }
    }
  }
}

}  // namespace

std::vector<Forms> FittingShapes(const Cell& target, const Cell& golden) {
  const auto axes = [&](Level level) {
    const bool divides = target.side->Width(level) > 1 || golden.side->Width(level) > 1;
    return divides ? static_cast<int32_t>(std::max(target.lead->shape().size(), golden.lead->shape().size())) : 0;
  };
  std::vector<Forms> exact;
  std::vector<Forms> padded;
  for (int32_t tensor_axis = kNoAxis; tensor_axis < axes(Level::kTensor); ++tensor_axis) {
    for (int32_t data_axis = kNoAxis; data_axis < axes(Level::kData); ++data_axis)
      AddFits(target, golden, tensor_axis, data_axis, exact, padded);
  }
  return exact.empty() ? padded : exact;
}

std::optional<Forms> WithSections(const Cell& target, const Cell& golden, Forms forms, Level level,
                                  const std::vector<int32_t>& sections) {
  for (Form& form : forms) {
    if (form.Is(level, Kind::kSlice)) CutAt(form.placement, level).sections = sections;
  }
  return ShapeOf(target, forms[0]) && ShapeOf(golden, forms[1]) ? std::optional(forms) : std::nullopt;
}

std::vector<Forms> InSections(const Cell& target, const Cell& golden, const Forms& plain) {
  const Level level = Either(plain, Level::kTensor, Kind::kSlice) ? Level::kTensor : Level::kData;
  std::vector<Forms> found;
  if (!Either(plain, level, Kind::kSlice) || plain[0].placement.padded || plain[1].placement.padded) return found;
  const auto add = [&](const std::vector<int32_t>& sections) {
    if (std::optional<Forms> forms = WithSections(target, golden, plain, level, sections))
      found.push_back(std::move(*forms));
  };
  for (int32_t count = 2; count <= kMostSections; ++count) add(std::vector<int32_t>(count, 1));
  for (int32_t queries = 2; level == Level::kTensor && queries <= kMostQueriesForAKey; ++queries) add({queries, 1, 1});
  return found;
}

}  // namespace opdiff::shard
