#include "tensor/tiles.h"

#include <algorithm>
#include <numeric>

#include "tensor/gather.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

int64_t Tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

// Makes logical axes out of the axes of an array that is stored in C order.
class AxisMaker {
 public:
  explicit AxisMaker(Shape shape) : shape_(std::move(shape)), strides_(RowMajorStrides(shape_)) {}

  StoredAxis Plain(size_t axis) const { return {Size(axis), Stride(axis)}; }
  StoredAxis Tiled(size_t outer, size_t inner) const {
    return {Size(outer) * Size(inner), Stride(inner), Size(inner), Stride(outer)};
  }

 private:
  uint64_t Size(size_t axis) const { return static_cast<uint64_t>(shape_[axis]); }
  uint64_t Stride(size_t axis) const { return static_cast<uint64_t>(strides_[axis]); }

  Shape shape_;
  std::vector<int64_t> strides_;
};

// Null unless `shape` differs from the whole axes only by less than a tile.
TensorPtr WithoutPadding(Gathering padded, const Shape& shape) {
  if (shape.size() != padded.axes.size()) return nullptr;
  for (size_t i = 0; i < shape.size(); ++i) {
    StoredAxis& axis = padded.axes[i];
    const auto size = static_cast<uint64_t>(shape[i]);
    if (size > axis.size || axis.size - size >= std::max<uint64_t>(axis.tile, 1)) return nullptr;
    axis.size = size;
  }
  return Gathered(std::move(padded));
}

// Neighbouring groups share tiles: as many as it takes to fill whole ones. Such a bundle is stored as the weights of
// one plain convolution, with its groups along the diagonal, and the bundles follow each other along C.
struct Bundles {
  int64_t group_n = 0;
  int64_t group_c = 0;
  int64_t groups_each = 1;
  int64_t count = 1;
  int64_t padded_n = 0;  // Of one bundle.
  int64_t padded_c = 0;

  // No size may be 0.
  Bundles(const Shape& shape, int64_t groups, int64_t n0, int64_t c0) : group_n(shape[0] / groups), group_c(shape[1]) {
    groups_each = std::min(groups, std::lcm(c0 / std::gcd(group_c, c0), n0 / std::gcd(group_n, n0)));
    count = Tiles(groups, groups_each);
    padded_n = Tiles(groups_each * group_n, n0) * n0;
    padded_c = Tiles(groups_each * group_c, c0) * c0;
  }
};

}  // namespace

TensorPtr FromChannelTiles(const TensorPtr& stored, const Shape& shape) {
  const AxisMaker axes(stored->shape());
  if (stored->shape().size() == 5) {
    return WithoutPadding({stored, {axes.Plain(0), axes.Tiled(1, 4), axes.Plain(2), axes.Plain(3)}}, shape);
  }
  return WithoutPadding({stored, {axes.Plain(0), axes.Tiled(2, 5), axes.Plain(1), axes.Plain(3), axes.Plain(4)}},
                        shape);
}

TensorPtr FromFractalNz(const TensorPtr& stored, const Shape& shape) {
  const AxisMaker axes(stored->shape());
  const size_t leading = stored->shape().size() - 4;
  Gathering padded{stored};
  for (size_t axis = 0; axis < leading; ++axis) padded.axes.push_back(axes.Plain(axis));
  padded.axes.push_back(axes.Tiled(leading + 1, leading + 2));
  padded.axes.push_back(axes.Tiled(leading, leading + 3));
  return WithoutPadding(std::move(padded), shape);
}

TensorPtr FromFractalZ(const TensorPtr& stored, int64_t groups, const Shape& shape) {
  const uint64_t elements = CountElements(shape).value_or(UINT64_MAX);
  if (elements > stored->elements() || shape[0] % groups != 0) return nullptr;
  if (elements == 0) return stored->elements() == 0 ? Reshaped(stored, shape) : nullptr;
  const int64_t n0 = stored->shape()[2];
  const int64_t c0 = stored->shape()[3];
  const Bundles bundles(shape, groups, n0, c0);
  const int64_t c1 = bundles.count * (bundles.padded_c / c0);
  if (stored->shape() != Shape{c1 * shape[2] * shape[3], bundles.padded_n / n0, n0, c0}) return nullptr;
  const AxisMaker axes({c1, shape[2], shape[3], bundles.padded_n / n0, n0, c0});
  const TensorPtr whole = Gathered({stored, {axes.Tiled(3, 4), axes.Tiled(0, 5), axes.Plain(1), axes.Plain(2)}});
  std::vector<TensorPtr> parts;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t place = group % bundles.groups_each;
    const int64_t first_c = group / bundles.groups_each * bundles.padded_c + place * bundles.group_c;
    parts.push_back(Sliced(Sliced(whole, 0, place * bundles.group_n, bundles.group_n), 1, first_c, bundles.group_c));
  }
  return Concatenated(std::move(parts), 0);
}

TensorPtr ToFractalZ(const TensorPtr& weights, int64_t groups) {
  constexpr int64_t kTile = 16;
  const Shape& shape = weights->shape();
  if (weights->elements() == 0 || shape[0] % groups != 0) return nullptr;
  const Bundles bundles(shape, groups, kTile, kTile);
  const int64_t n1 = bundles.padded_n / kTile;
  const int64_t c1 = bundles.count * (bundles.padded_c / kTile);
  const Shape split = {n1, kTile, c1, kTile, shape[2], shape[3]};
  if (!CountElements(split)) return nullptr;
  std::vector<TensorPtr> columns;
  for (int64_t first = 0; first < groups; first += bundles.groups_each) {
    std::vector<TensorPtr> rows;
    for (int64_t place = 0; place < std::min(bundles.groups_each, groups - first); ++place) {
      const TensorPtr group = Sliced(weights, 0, (first + place) * bundles.group_n, bundles.group_n);
      rows.push_back(Padded(group, 1, place * bundles.group_c, bundles.padded_c));
    }
    columns.push_back(Padded(Concatenated(std::move(rows), 0), 0, 0, bundles.padded_n));
  }
  const TensorPtr tiles = Permuted(Reshaped(Concatenated(std::move(columns), 1), split), {2, 4, 5, 0, 1, 3});
  return Reshaped(tiles, {c1 * shape[2] * shape[3], n1, kTile, kTile});
}

}  // namespace opdiff
