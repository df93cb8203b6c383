#include "diagnose/replay/positions.h"

#include <cmath>
#include <span>

#include "diagnose/difference.h"
#include "diagnose/replay/narrowing.h"

namespace opdiff::replay {
namespace {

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

}  // namespace

Array Range(int64_t length, int64_t step, int64_t start) {
  return {{length}, [=](uint64_t first, size_t count, double* out) {
            for (size_t i = 0; i < count; ++i)
              out[i] = static_cast<double>(start + step * static_cast<int64_t>(first + i));
          }};
}

std::vector<Array> AxisPositions(const Shape& shape) {
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  std::vector<Array> axes;
  axes.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) axes.push_back(Range(shape[axis], strides[axis]));
  return axes;
}

Array IndexPositions(const Array& indices, const Shape& shape, size_t axis) {
  Require(axis < shape.size());
  return Map(indices, [length = static_cast<double>(shape[axis]),
                       stride = static_cast<double>(RowMajorStrides(shape)[axis])](double index) {
    Require(index >= -length && index < length);
    return (index < 0 ? index + length : index) * stride;
  });
}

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

Array Put(const Array& base, const Array& positions, const Array& values, Collision collision, const Array& recorded,
          DType dtype) {
  Require(positions.size() == values.size() && recorded.size() == base.size());
  return {base.shape(), Putter(base, positions, values, collision, recorded, dtype)};
}

}  // namespace opdiff::replay
