// Operators that only move data. They do not round, so their outputs are held to their inputs element by element.
#include <cmath>
#include <span>
#include "base/text.h"
#include "diagnose/difference.h"
#include "diagnose/replay/array.h"
#include "diagnose/replay/formula.h"
#include "diagnose/replay/narrowing.h"

namespace opdiff::replay {
namespace {

// Arrays whose every element is one element of another. An array of positions says which, in flat order: rows 2 and 0
// of a 3x2 matrix are at [[4, 5], [0, 1]]. Gathering takes from such positions, and scattering puts to them.

// start, start + step, and so on.
Array Range(int64_t length, int64_t step, int64_t start = 0);

// What a kernel may make of several values for one place.
enum class Collision : uint8_t {
  kAnyWins,
  kAdded,  // To the base and to each other, in any order.
};

// One read of a file costs about as much as decoding this many elements.
constexpr uint64_t kElementsPerRead = 64;
// A sum that rounding could move by a larger share of its terms would clear real faults.
constexpr double kLoosestSum = 1.0 / 16;

// How many positions follow each other from the first on.
size_t Consecutive(const double* positions, size_t count) {
  size_t length = 1;
  while (length < count && positions[length] == positions[length - 1] + 1) ++length;
  return length;
}

// Consecutive values that go to consecutive positions. There are at most kBlock of them.
struct Write {
  uint64_t to;
  uint64_t from;
  uint64_t length;
};

std::vector<Write> SortedWrites(const Array& positions) {
  std::vector<Write> writes;
  std::vector<double> block(std::min<uint64_t>(kBlock, positions.size()));
  for (uint64_t first = 0; first < positions.size(); first += kBlock) {
    const size_t count = std::min<uint64_t>(kBlock, positions.size() - first);
    positions.Fill(first, count, block.data());
    for (size_t i = 0; i < count; i += writes.back().length)
      writes.push_back({static_cast<uint64_t>(block[i]), first + i, Consecutive(&block[i], count - i)});
    Require(writes.size() <= kMaxHeld / 4);
  }
  std::ranges::stable_sort(writes, std::less(), &Write::to);
  return writes;
}

class Putter {
 public:
  Putter(Array base, const Array& positions, Array values, Collision collision, Array recorded, DType dtype)
      : base_(std::move(base)),
        values_(std::move(values)),
        recorded_(std::move(recorded)),
        writes_(SortedWrites(positions)),
        collision_(collision),
        dtype_(dtype) {
    if (writes_.size() > values_.size() / kElementsPerRead) values_.Whole();
  }

  void operator()(uint64_t first, size_t count, double* out) {
    base_.Fill(first, count, out);
    auto write = std::ranges::lower_bound(writes_, first - std::min<uint64_t>(first, kBlock), std::less(), &Write::to);
    places_.clear();
    for (; write != writes_.end() && write->to < first + count; ++write) {
      const uint64_t begin = std::max(first, write->to);
      const uint64_t end = std::min(first + count, write->to + write->length);
      if (begin >= end) continue;
      if (places_.empty()) Begin(first, count, out);
      values_.Fill(write->from + begin - write->to, end - begin, block_.data());
      for (uint64_t at = begin; at < end; ++at) Apply(block_[at - begin], places_[at - first], out[at - first]);
    }
    if (collision_ == Collision::kAdded) AllowForRounding(out);
  }

 private:
  struct Place {
    double recorded;
    double magnitude;  // Of all terms together.
    uint64_t writes;
  };

  void Begin(uint64_t first, size_t count, const double* base) {
    block_.resize(count);
    recorded_.Fill(first, count, block_.data());
    places_.resize(count);
    for (size_t i = 0; i < count; ++i) places_[i] = {block_[i], std::abs(base[i]), 0};
  }

  void Apply(double value, Place& place, double& out) const {
    if (collision_ == Collision::kAdded) {
      out += value;
      place.magnitude += std::abs(value);
    } else if (place.writes == 0 || !IsCast(place.recorded, out, dtype_)) {
      out = value;
    }
    ++place.writes;
  }

  // Each addition rounds a partial sum. Two more roundings are for a factor and for its products.
  void AllowForRounding(double* out) const {
    const double roundoff = UnitRoundoff(dtype_);
    const double underflow = 2 * Underflow(dtype_, 1);
    for (size_t i = 0; i < places_.size(); ++i) {
      const Place& place = places_[i];
      if (place.writes == 0 || !std::isfinite(out[i])) continue;
      const auto roundings = static_cast<double>(place.writes + 2);
      Require(roundings * roundoff <= kLoosestSum);
      if (std::abs(place.recorded - out[i]) <= roundings * (roundoff * place.magnitude + underflow))
        out[i] = place.recorded;
    }
  }

  Array base_;
  Array values_;
  Array recorded_;
  std::vector<Write> writes_;
  Collision collision_;
  DType dtype_;
  std::vector<Place> places_;  // Of the block in hand, or none if nothing is written to it.
  std::vector<double> block_;
};

Array Range(int64_t length, int64_t step, int64_t start) {
  return {{length}, [=](uint64_t first, size_t count, double* out) {
            for (size_t i = 0; i < count; ++i)
              out[i] = static_cast<double>(start + step * static_cast<int64_t>(first + i));
          }};
}

// For each axis of a shape, the positions along it.
std::vector<Array> AxisPositions(const Shape& shape) {
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  std::vector<Array> axes;
  axes.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) axes.push_back(Range(shape[axis], strides[axis]));
  return axes;
}

// The positions that indices stand for along an axis. A negative one counts from the end.
Array IndexPositions(const Array& indices, const Shape& shape, size_t axis) {
  Require(axis < shape.size());
  return Map(indices, [length = static_cast<double>(shape[axis]),
                       stride = static_cast<double>(RowMajorStrides(shape)[axis])](double index) {
    Require(index >= -length && index < length);
    return (index < 0 ? index + length : index) * stride;
  });
}

// Every sum of one element of each term. The result has the axes of them all, in order.
Array OuterSum(const std::vector<Array>& terms) {
  Array sum = 0;
  for (const Array& term : terms) {
    Shape outer = sum.shape();
    outer.resize(outer.size() + term.rank(), 1);
    sum = sum.Reshaped(outer) + term;
  }
  return sum;
}

Array Take(const Array& source, const Array& positions) {
  const uint64_t most_reads = kElementsPerRead + std::max(source.size(), positions.size()) / kElementsPerRead;
  return {positions.shape(),
          [=, reads = uint64_t{0}, span = std::vector<double>()](uint64_t first, size_t count, double* out) mutable {
            positions.Fill(first, count, out);
            size_t runs = 1;
            for (size_t i = 1; i < count; ++i) runs += out[i] != out[i - 1] + 1 ? 1 : 0;
            // Positions that lie close together, as within the rows of a matrix, are read in one piece.
            const auto [low, high] = std::ranges::minmax(std::span<const double>(out, count));
            if (high - low < static_cast<double>(runs * kElementsPerRead)) {
              span.resize(static_cast<size_t>(high - low) + 1);
              source.Fill(static_cast<uint64_t>(low), span.size(), span.data());
              for (size_t i = 0; i < count; ++i) out[i] = span[static_cast<size_t>(out[i] - low)];
              return;
            }
            reads += runs;
            if (reads > most_reads) source.Whole();
            for (size_t i = 0, length = 0; i < count; i += length) {
              length = Consecutive(out + i, count - i);
              source.Fill(static_cast<uint64_t>(out[i]), length, out + i);
            }
          }};
}

// `base` with `values` written to `positions`. The order of the writes is not defined, so each element is the recorded
// one if some order gives that in the type `dtype`.
Array Put(const Array& base, const Array& positions, const Array& values, Collision collision, const Array& recorded,
          DType dtype) {
  Require(positions.size() == values.size() && recorded.size() == base.size());
  return {base.shape(), Putter(base, positions, values, collision, recorded, dtype)};
}

constexpr Operand kAxis = {1, "dim"};
constexpr Operand kIndex = {2, "index"};

// The tensors of a list. A cache starts as an empty one, which is left out.
std::vector<Array> Pieces(Call& call) {
  constexpr size_t kMostOpenFiles = 16;
  const std::vector<const Value*> items = call.Items({0, "tensors"});
  Require(items.size() <= kMostOpenFiles || call.output().elements() <= kMaxHeld);
  std::vector<Array> pieces;
  for (const Value* item : items) {
    if (item->IsTensor() && item->elements() == 0) continue;
    pieces.push_back(call.Open(item));
    if (items.size() > kMostOpenFiles) pieces.back().Whole();  // That closes its file.
  }
  return pieces;
}

Array Cat(Call& call) { return Concatenate(Pieces(call), call.Integer(kAxis, 0)); }

Array Stack(Call& call) {
  std::vector<Array> pieces = Pieces(call);
  const int64_t axis = call.Integer(kAxis, 0);
  for (Array& piece : pieces) {
    Shape shape = piece.shape();
    shape.push_back(1);
    std::rotate(shape.begin() + static_cast<int64_t>(piece.Reshaped(shape).Axis(axis)), shape.end() - 1, shape.end());
    piece = piece.Reshaped(shape);
  }
  return Concatenate(pieces, axis);
}

Array Pick(const Array& condition, const Array& chosen, const Array& other) {
  const Shape shape = BroadcastShape(condition.shape(), BroadcastShape(chosen.shape(), other.shape()));
  return {shape, [flags = Broadcast(condition, shape), a = Broadcast(chosen, shape), b = Broadcast(other, shape),
                  block = std::vector<double>()](uint64_t first, size_t count, double* out) mutable {
            block.resize(2 * count);
            flags.Fill(first, count, out);
            a.Fill(first, count, block.data());
            b.Fill(first, count, block.data() + count);
            for (size_t i = 0; i < count; ++i) out[i] = block[out[i] != 0 ? i : count + i];
          }};
}

Array Where(Call& call) {
  const int condition = call.IsMethod() ? 1 : 0;
  return Pick(call.Get({condition, "condition"}), call.Get({1 - condition, "input"}), call.Get({2, "other"}));
}

Array MaskedFill(Call& call) { return Pick(call.Get({1, "mask"}), call.Get({2, "value"}), call.Get(kInput)); }

// The positions of the corner of `x` that has this shape, axis by axis.
std::vector<Array> Corner(const Array& x, const Shape& shape) {
  Require(shape.size() == x.rank());
  std::vector<Array> axes = AxisPositions(x.shape());
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = Slice(axes[axis], 0, 0, shape[axis]);
  return axes;
}

size_t IndexedAxis(Call& call, const Array& x) {
  Require(call.Has(kAxis));
  return x.Axis(call.Integer(kAxis, 0));
}

// Each index stands for one element, whose other coordinates are the index's own.
Array ElementPositions(Call& call, const Array& x) {
  const size_t axis = IndexedAxis(call, x);
  const Array index = call.Get(kIndex);
  Shape others = index.shape();
  others[index.Axis(static_cast<int64_t>(axis))] = 1;
  return OuterSum(Corner(x, others)) + IndexPositions(index, x.shape(), axis);
}

// Each index stands for a whole slice.
Array SlicePositions(Call& call, const Array& x) {
  const size_t axis = IndexedAxis(call, x);
  std::vector<Array> axes = AxisPositions(x.shape());
  axes[axis] = IndexPositions(call.Get(kIndex).Reshaped({-1}), x.shape(), axis);
  return OuterSum(axes);
}

template <Array (*kPositions)(Call&, const Array&)>
Array Gather(Call& call) {
  call.Ignore({{kNoPosition, "sparse_grad"}});
  const Array x = call.Get(kInput);
  return Take(x, kPositions(call, x));
}

template <Array (*kPositions)(Call&, const Array&), Collision kCollision>
Array Scatter(Call& call) {
  constexpr Operand kAlpha = {kNoPosition, "alpha"};
  const Operand source = call.Has({kNoPosition, "value"})    ? Operand{3, "value"}
                         : call.Has({kNoPosition, "source"}) ? Operand{3, "source"}
                                                             : Operand{3, "src"};
  const double factor = kCollision == Collision::kAdded ? call.Number(kAlpha, 1) : 1;
  Require(factor == 1 || HoldsFloats(call.output()));
  Array x = call.Get(kInput);
  // An expert that got no token adds nothing.
  if (call.IsEmpty(kIndex)) {
    IndexedAxis(call, x);
    call.IgnoreTensor(source);
    return x;
  }
  const Array positions = kPositions(call, x);
  Array values = factor == 1 ? call.Get(source) : call.Get(source) * factor;
  if (values.rank() == 0) values = Broadcast(values, positions.shape());
  if (values.shape() != positions.shape()) values = Take(values, OuterSum(Corner(values, positions.shape())));
  Require(call.output().dtype().has_value());
  return Put(x, positions, values, kCollision, call.RecordedOutput(), *call.output().dtype());
}

Array Flip(Call& call) {
  const Array x = call.Get(kInput);
  std::vector<int64_t> flipped = call.Integers({1, "dims"});
  // The method also takes its axes one by one.
  for (int position = 2; call.Has({position, std::to_string(position)}); ++position)
    flipped.push_back(call.Integer({position, std::to_string(position)}, 0));
  std::vector<Array> axes = AxisPositions(x.shape());
  for (const int64_t axis : flipped)
    axes[x.Axis(axis)] = IndexPositions(Range(x.Length(axis), -1, -1), x.shape(), x.Axis(axis));
  return Take(x, OuterSum(axes));
}

Array Roll(Call& call) {
  const Array input = call.Get(kInput);
  const std::vector<int64_t> shifts = call.Integers({1, "shifts"});
  std::vector<int64_t> rolled = call.Integers({2, "dims"});
  const Array x = rolled.empty() ? input.Reshaped({-1}) : input;
  if (rolled.empty()) rolled = {0};
  Require(shifts.size() == rolled.size());
  std::vector<Array> axes = AxisPositions(x.shape());
  for (size_t i = 0; i < rolled.size(); ++i) {
    const int64_t length = x.Length(rolled[i]);
    const int64_t shift = (shifts[i] % length + length) % length;
    Array& along = axes[x.Axis(rolled[i])];
    along = Take(along, IndexPositions(Range(length, 1, -shift), {length}, 0));
  }
  return Take(x, OuterSum(axes)).Reshaped(input.shape());
}

// The indices that a slice stands for. It is recorded as "[1, None, 2]".
Array SliceIndices(std::string_view text, int64_t length) {
  Require(text.starts_with('[') && text.ends_with(']'));
  const std::vector<std::string_view> parts = SplitTrimmed(text.substr(1, text.size() - 2), ',');
  Require(parts.size() == 3);
  const auto part = [&](size_t which, int64_t absent) {
    if (parts[which] == "None") return absent;
    const std::optional<double> number = ParseReal(parts[which]);
    Require(number && std::isfinite(*number));
    const auto most = static_cast<double>(length);
    return static_cast<int64_t>(std::clamp(*number < 0 && which < 2 ? *number + most : *number, 0.0, most));
  };
  const int64_t step = part(2, 1);
  Require(step > 0 && part(1, length) > part(0, 0));
  return Range((part(1, length) - part(0, 0) + step - 1) / step, step, part(0, 0));
}

Array TruePlaces(const Array& mask) {
  const std::vector<double>& flags = mask.Whole();
  std::vector<double> places;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != 0) places.push_back(static_cast<double>(i));
  }
  Shape shape = {static_cast<int64_t>(places.size())};
  return {std::move(shape), [places = std::move(places)](uint64_t first, size_t count, double* out) {
            std::copy_n(places.data() + first, count, out);
          }};
}

bool IsMask(const Value& item) { return item.dtype() == DType::kBool || item.dtype() == DType::kUInt8; }
bool IsEllipsis(const Value& item) { return item.signature->type == "ellipsis"; }

size_t AxesIndexed(const Value& item) {
  return item.IsNone() || IsEllipsis(item) ? 0 : IsMask(item) ? item.shape().size() : 1;
}

// x[...] as PyTorch reads it. Integers drop their axes first. The tensors are then broadcast together, and their axes
// stand in their place if they are neighbours, and otherwise in front.
Array GetItem(Call& call) {
  const Array x = call.Get(kInput);
  const std::vector<const Value*> items = call.Items({1, "indices"});
  // Without a tensor, a record does not tell x[0, 2] from x[[0, 2]].
  Require(std::ranges::any_of(items, &Value::IsTensor));
  size_t indexed = 0;
  for (const Value* item : items) indexed += AxesIndexed(*item);
  Require(indexed <= x.rank() && std::ranges::count_if(items, [](const Value* i) { return IsEllipsis(*i); }) <= 1);

  const std::vector<Array> whole = AxisPositions(x.shape());
  std::vector<Array> terms;
  Array picked = 0;
  std::optional<size_t> place;  // Of `picked` among the terms.
  size_t axis = 0;
  for (const Value* item : items) {
    if (item->IsNone()) {
      terms.push_back(Range(1, 0));
    } else if (IsEllipsis(*item)) {
      for (size_t i = indexed; i < x.rank(); ++i) terms.push_back(whole[axis++]);
    } else if (item->signature->type == "slice") {
      terms.push_back(IndexPositions(SliceIndices(item->scalar.text(), x.shape()[axis]), x.shape(), axis));
    } else if (IsMask(*item)) {
      const Shape& covered = item->shape();
      Require(!covered.empty() && std::equal(covered.begin(), covered.end(), x.shape().data() + axis));
      const auto stride = static_cast<double>(RowMajorStrides(x.shape())[axis + covered.size() - 1]);
      picked = picked + TruePlaces(call.Open(item)) * stride;
    } else {
      Require(item->IsTensor() ? HoldsIntegers(*item) : item->scalar.type() == Scalar::Type::kInteger);
      picked = picked + IndexPositions(item->IsTensor() ? call.Open(item) : *item->scalar.Number(), x.shape(), axis);
    }
    if (item->IsTensor() && !item->shape().empty())
      place = place.value_or(terms.size()) == terms.size() ? terms.size() : 0;
    axis += AxesIndexed(*item);
  }
  terms.insert(terms.end(), whole.begin() + static_cast<int64_t>(axis), whole.end());
  terms.insert(terms.begin() + static_cast<int64_t>(place.value_or(0)), picked);
  return Take(x, OuterSum(terms));
}

constexpr Formula Exact(std::string_view type, Array (*forward)(Call&)) { return {type, forward, nullptr, true}; }

constexpr Formula kFormulas[] = {
    Exact("cat", Cat),
    Exact("concatenate", Cat),
    Exact("stack", Stack),
    Exact("where", Where),
    Exact("maskedfill", MaskedFill),
    Exact("gather", Gather<ElementPositions>),
    Exact("indexselect", Gather<SlicePositions>),
    Exact("scatter", Scatter<ElementPositions, Collision::kAnyWins>),
    Exact("scatteradd", Scatter<ElementPositions, Collision::kAdded>),
    Exact("indexcopy", Scatter<SlicePositions, Collision::kAnyWins>),
    Exact("indexadd", Scatter<SlicePositions, Collision::kAdded>),
    Exact("flip", Flip),
    Exact("roll", Roll),
    Exact("getitem", GetItem),
};

}  // namespace

std::span<const Formula> MoverFormulas() { return kFormulas; }

}  // namespace opdiff::replay
