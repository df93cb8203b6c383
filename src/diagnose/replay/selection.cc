// Operators that pick elements. Where two are nearly equal either choice is right, so indices are judged by the
// values that they point to.
#include <cmath>

#include "diagnose/replay/formula.h"

namespace opdiff::replay {
namespace {

// `count` of each row along `axis`; 0 for the whole row.
Array Select(Call& call, Array x, int64_t axis, int64_t count, bool largest) {
  x = SwapAxes(x, axis, -1);
  const int64_t kept = count == 0 ? x.Length(-1) : count;
  Shape shape = x.shape();
  shape.back() = kept;
  const auto ordered = [=](const Array& rows) {
    return MapRows(rows, [=](double* row, size_t width) {
      Require(std::none_of(row, row + width, [](double value) { return std::isnan(value); }));
      largest ? std::partial_sort(row, row + kept, row + width, std::greater())
              : std::partial_sort(row, row + kept, row + width);
    });
  };
  Array best = Slice(ordered(x), -1, 0, kept);
  const bool holds_indices = IsExact(call.output().dtype().value_or(DType::kFloat32));
  Require(!IsExact(call.TypeOf(kInput).value_or(DType::kBool)));
  call.ViewOutput([=](const Array& output) {
    Shape stored = shape;
    std::swap(stored[x.Axis(axis)], stored.back());
    Array chosen = SwapAxes(output.Reshaped(stored), axis, -1);
    if (holds_indices) {
      const auto width = static_cast<uint64_t>(x.Length(-1));
      chosen = GatherRows(x, {static_cast<int64_t>(chosen.size()), 1}, 1, [=](uint64_t at) {
                 const double index = chosen.Whole()[at];
                 Require(index >= 0 && index < static_cast<double>(width));
                 return at / static_cast<uint64_t>(kept) * width + static_cast<uint64_t>(index);
               }).Reshaped(shape);
    }
    return count == 0 ? chosen : ordered(chosen);  // topk need not sort its result.
  });
  return best;
}

template <bool kLargest>
Array Extreme(Call& call) {
  constexpr Operand kAxis = {1, "dim"};
  call.Ignore({{2, "keepdim"}, {kNoPosition, "keepdims"}});
  const Array x = call.Get(kInput);
  return call.Has(kAxis) ? Select(call, x, call.Integer(kAxis, 0), 1, kLargest)
                         : Select(call, x.Reshaped({-1}), 0, 1, kLargest);
}

Array TopK(Call& call) {
  const int64_t count = call.Integer({1, "k"}, 0);
  Require(count > 0);
  call.Ignore({{4, "sorted"}});
  return Select(call, call.Get(kInput), call.Integer({2, "dim"}, -1), count, call.Flag({3, "largest"}, true));
}

Array Sort(Call& call) {
  call.Ignore({{3, "stable"}});
  return Select(call, call.Get(kInput), call.Integer({1, "dim"}, -1), 0, call.Flag({2, "descending"}, false));
}

constexpr Formula kFormulas[] = {
    {"argmax", Extreme<true>},
    {"argmin", Extreme<false>},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"topk", TopK},
    {"sort", Sort},
    {"argsort", Sort},
};

}  // namespace

std::span<const Formula> SelectionFormulas() { return kFormulas; }

}  // namespace opdiff::replay
