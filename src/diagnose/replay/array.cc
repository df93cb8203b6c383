#include "diagnose/replay/array.h"

#include <numeric>

#include "base/huge_pages.h"
#include "measure/accumulator.h"
#include "tensor/decode.h"

namespace opdiff::replay {
namespace {

uint64_t Count(const Shape& shape) {
  const std::optional<uint64_t> count = CountElements(shape);
  Require(count.value_or(0) > 0);
  return *count;
}

void ToDoubles(DType dtype, const std::byte* stored, size_t count, double* out) {
  static_assert(kBlock <= kBatchElements);
  const size_t in_steps = IsNarrowFloat(dtype) ? count / kKernelStep * kKernelStep : 0;
  if (in_steps > 0) Widen(SupportedKernels().front(), dtype, stored, in_steps, out);
  Decode(dtype, stored + in_steps * SizeOf(dtype), count - in_steps, out + in_steps);
}

// Where a row of an array of this shape starts, under these strides.
uint64_t RowStart(const Shape& shape, const std::vector<int64_t>& strides, uint64_t row) {
  uint64_t start = 0;
  for (size_t axis = shape.size() - 1; axis-- > 0 && row > 0;) {
    const auto length = static_cast<uint64_t>(shape[axis]);
    start += row % length * static_cast<uint64_t>(strides[axis]);
    row /= length;
  }
  return start;
}

// A shape and strides with as few axes as will do, and at least one. Long rows are cheaper.
std::pair<Shape, std::vector<int64_t>> Merged(const Shape& shape, const std::vector<int64_t>& strides) {
  Shape lengths = {1};
  std::vector<int64_t> steps = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (lengths.back() > 1 && steps.back() != strides[axis] * shape[axis]) {
      lengths.push_back(1);
      steps.push_back(0);
    }
    lengths.back() *= shape[axis];
    steps.back() = strides[axis];
  }
  return {lengths, steps};
}

Array View(const Array& source, const Shape& shape, const std::vector<int64_t>& strides, uint64_t offset) {
  const auto merged = Merged(shape, strides);
  const auto start = [=](uint64_t row) { return offset + RowStart(merged.first, merged.second, row); };
  return GatherRows(source, merged.first, static_cast<uint64_t>(merged.second.back()), start).Reshaped(shape);
}

// The strides of `small` when it is stretched to `large`.
std::vector<int64_t> StretchedStrides(const Shape& small, const Shape& large) {
  Require(BroadcastShape(small, large) == large);
  std::vector<int64_t> strides = RowMajorStrides(small);
  for (size_t axis = 0; axis < small.size(); ++axis) strides[axis] *= small[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), large.size() - small.size(), 0);
  return strides;
}

}  // namespace

Array::Array(Shape shape, Filler filler)
    : shape_(std::move(shape)), node_(std::make_shared<Node>(Node{Count(shape_), std::move(filler)})) {}

Array::Array(double constant) : node_(std::make_shared<Node>(Node{1, {}, {constant}})) {}

Array Array::Of(TensorPtr tensor) {
  Require(!IsComplex(tensor->dtype()));
  Shape shape = tensor->shape();
  // Reading ahead spares system calls, and costs nothing while the reader goes in order.
  constexpr uint64_t kAhead = 8 * kBlock;
  return {std::move(shape), [tensor = std::move(tensor), stored = std::vector<std::byte>(), begin = uint64_t{0},
                             end = uint64_t{0}](uint64_t first, size_t count, double* out) mutable {
            const size_t size = SizeOf(tensor->dtype());
            if (first < begin || first + count > end) {
              const bool in_order = end > 0 && first >= begin && first <= end;
              begin = first;
              end = std::min(tensor->elements(), first + std::max<uint64_t>(count, in_order ? kAhead : 0));
              stored.resize(std::max<size_t>(stored.size(), (end - begin) * size));
              tensor->Read(begin, end - begin, stored.data());
            }
            ToDoubles(tensor->dtype(), stored.data() + (first - begin) * size, count, out);
          }};
}

Array Array::ByRows(Shape shape, uint64_t width, Filler fill, uint64_t rows_at_once) {
  Require(width > 0 && width <= kMaxHeld);
  const uint64_t size = Count(shape);
  const uint64_t chunk = std::min(std::max(rows_at_once, kBlock / width), kMaxHeld / width) * width;
  return {std::move(shape), [=, fill = std::move(fill), rows = std::vector<double>(), begin = UINT64_MAX](
                                uint64_t first, size_t count, double* out) mutable {
            while (count > 0) {
              if (first / chunk * chunk != begin) {
                begin = first / chunk * chunk;
                rows.assign(std::min(chunk, size - begin), 0);
                fill(begin / width, rows.size() / width, rows.data());
              }
              const size_t taken = std::min<uint64_t>(count, begin + rows.size() - first);
              out = std::copy_n(rows.data() + (first - begin), taken, out);
              first += taken;
              count -= taken;
            }
          }};
}

size_t Array::Axis(int64_t axis) const {
  const auto axes = static_cast<int64_t>(rank());
  Require(axis >= -axes && axis < axes);
  return static_cast<size_t>(axis < 0 ? axis + axes : axis);
}

void Array::Fill(uint64_t first, size_t count, double* out) const {
  Require(first <= size() && count <= size() - first);
  if (!node_->whole.empty()) {
    std::copy_n(node_->whole.data() + first, count, out);
    return;
  }
  for (size_t done = 0; done < count; done += kBlock)
    node_->filler(first + done, std::min(kBlock, count - done), out + done);
}

const std::vector<double>& Array::Whole() const {
  if (node_->whole.empty()) {
    Require(size() <= kMaxHeld);
    std::vector<double> whole;
    whole.reserve(size());
    PreferHugePages(whole.data(), size() * sizeof(double));
    whole.resize(size());
    Fill(0, whole.size(), whole.data());
    node_->whole = std::move(whole);
    node_->filler = nullptr;
  }
  return node_->whole;
}

Array Array::Reshaped(Shape shape) const {
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    *open = static_cast<int64_t>(size() / Count(shape));
  }
  Require(Count(shape) == size());
  Array reshaped = *this;
  reshaped.shape_ = std::move(shape);
  return reshaped;
}

Array GatherRows(const Array& source, Shape shape, uint64_t stride, std::function<uint64_t(uint64_t)> start) {
  const auto width = static_cast<uint64_t>(shape.back());
  constexpr uint64_t kWorthHolding = 64 * kBlock;
  const bool hold = stride > 1 || source.size() <= kWorthHolding;
  return {std::move(shape), [=, start = std::move(start)](uint64_t first, size_t count, double* out) {
            if (hold) source.Whole();
            for (uint64_t row = first / width, column = first % width; count > 0; ++row, column = 0) {
              const size_t taken = std::min<uint64_t>(count, width - column);
              const uint64_t from = start(row) + column * stride;
              if (stride > 1) {
                const std::vector<double>& held = source.Whole();
                for (size_t i = 0; i < taken; ++i) out[i] = held[from + i * stride];
              } else {
                source.Fill(from, stride == 0 ? 1 : taken, out);
                if (stride == 0) std::fill_n(out + 1, taken - 1, out[0]);
              }
              out += taken;
              count -= taken;
            }
          }};
}

Shape BroadcastShape(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& length = shape[shape.size() - shorter.size() + i];
    Require(length == shorter[i] || length == 1 || shorter[i] == 1);
    length = std::max(length, shorter[i]);
  }
  return shape;
}

Array Broadcast(const Array& source, const Shape& shape) {
  const std::vector<int64_t> strides = StretchedStrides(source.shape(), shape);
  return source.size() == Count(shape) ? source.Reshaped(shape) : View(source, shape, strides, 0);
}

Array Permute(const Array& source, const std::vector<size_t>& order) {
  Require(order.size() == source.rank());
  const std::vector<int64_t> source_strides = RowMajorStrides(source.shape());
  Shape shape;
  std::vector<int64_t> strides;
  for (const size_t axis : order) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(source_strides[axis]);
  }
  return shape == source.shape() && strides == source_strides ? source : View(source, shape, strides, 0);
}

Array SwapAxes(const Array& source, int64_t first, int64_t second) {
  std::vector<size_t> order(source.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[source.Axis(first)], order[source.Axis(second)]);
  return Permute(source, order);
}

Array Slice(const Array& source, int64_t axis, int64_t start, int64_t length) {
  Require(start >= 0 && start + length <= source.Length(axis));
  const std::vector<int64_t> strides = RowMajorStrides(source.shape());
  Shape shape = source.shape();
  shape[source.Axis(axis)] = length;
  return View(source, shape, strides, static_cast<uint64_t>(start * strides[source.Axis(axis)]));
}

Array Concatenate(std::vector<Array> pieces, int64_t axis) {
  Require(!pieces.empty());
  const size_t joined = pieces[0].Axis(axis);
  Shape shape = pieces[0].shape();
  const int64_t stride = RowMajorStrides(shape)[joined];
  int64_t length = 0;
  std::vector<uint64_t> starts = {0};  // Of each piece's part of a row, and then of the next row.
  for (const Array& piece : pieces) {
    length += shape[joined] = piece.Length(axis);
    Require(piece.shape() == shape);
    starts.push_back(static_cast<uint64_t>(length * stride));
  }
  shape[joined] = length;
  return {shape, [pieces = std::move(pieces), starts](uint64_t first, size_t count, double* out) {
            uint64_t row = first / starts.back();
            uint64_t column = first % starts.back();
            auto at = static_cast<size_t>(std::ranges::upper_bound(starts, column) - starts.begin() - 1);
            while (count > 0) {
              const size_t taken = std::min<uint64_t>(count, starts[at + 1] - column);
              pieces[at].Fill(row * (starts[at + 1] - starts[at]) + column - starts[at], taken, out);
              out += taken;
              count -= taken;
              at = (at + 1) % pieces.size();
              row += at == 0 ? 1 : 0;
              column = starts[at];
            }
          }};
}

Array SumTo(const Array& source, const Shape& shape) {
  if (Count(shape) == source.size()) return source.Reshaped(shape);
  const auto merged = Merged(source.shape(), StretchedStrides(shape, source.shape()));
  return Array::ByRows(shape, Count(shape), [=](uint64_t /*row*/, size_t /*rows*/, double* sums) {
    const auto width = static_cast<uint64_t>(merged.first.back());
    std::vector<double> block(std::min<uint64_t>(kBlock, width));
    for (uint64_t first = 0; first < source.size();) {
      const size_t count = std::min<uint64_t>(kBlock, width - first % width);
      source.Fill(first, count, block.data());
      double* row = sums + RowStart(merged.first, merged.second, first / width);
      if (merged.second.back() == 0) {
        *row += Total(block.data(), count);
      } else {
        for (size_t i = 0; i < count; ++i) row[first % width + i] += block[i];
      }
      first += count;
    }
  });
}

Array MeanTo(const Array& source, const Shape& shape) {
  return SumTo(source, shape) * (static_cast<double>(Count(shape)) / static_cast<double>(source.size()));
}

Array MapRows(const Array& x, std::function<void(double*, size_t)> function) {
  const auto width = static_cast<size_t>(x.Length(-1));
  return Array::ByRows(x.shape(), width, [=, function = std::move(function)](uint64_t row, size_t rows, double* out) {
    x.Fill(row * width, rows * width, out);
    for (size_t i = 0; i < rows; ++i) function(out + i * width, width);
  });
}

Array operator+(const Array& x, const Array& y) { return Map(x, y, std::plus()); }
Array operator-(const Array& x, const Array& y) { return Map(x, y, std::minus()); }
Array operator*(const Array& x, const Array& y) { return Map(x, y, std::multiplies()); }
Array operator/(const Array& x, const Array& y) { return Map(x, y, std::divides()); }

}  // namespace opdiff::replay
