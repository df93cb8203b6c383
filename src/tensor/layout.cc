#include "tensor/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "base/format.h"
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

// clang-format off
constexpr std::string_view kNames[] = {
    "NCHW", "NHWC", "ND", "NC1HWC0", "FRACTAL_Z", "NC1C0HWPAD", "NHWC1C0", "FSR_NCHW", "FRACTAL_DECONV", "C1HWNC0",
    "FRACTAL_DECONV_TRANSPOSE", "FRACTAL_DECONV_SP_STRIDE_TRANS", "NC1HWC0_C04", "FRACTAL_Z_C04", "CHWN",
    "DECONV_SP_STRIDE8_TRANS", "HWCN", "NC1KHKWHWC0", "BN_WEIGHT", "FILTER_HWCK",
    "LOOKUP_LOOKUPS", "LOOKUP_KEYS", "LOOKUP_VALUE", "LOOKUP_OUTPUT", "LOOKUP_HITS", "C1HWNCoC0", "MD", "NDHWC",
    "FRACTAL_ZZ", "FRACTAL_NZ",
    "NCDHW", "DHWCN", "NDC1HWC0", "FRACTAL_Z_3D", "CN", "NC", "DHWNC", "FRACTAL_Z_3D_TRANSPOSE", "FRACTAL_ZN_LSTM",
    "FRACTAL_Z_G",
    "RESERVED", "ALL", "NULL", "ND_RNN_BIAS", "FRACTAL_ZN_RNN", "YUV", "YUV_A", "NCL", "FRACTAL_Z_WINO", "C1HWC0",
    "FRACTAL_NZ_C0_16", "FRACTAL_NZ_C0_32", "FRACTAL_NZ_C0_2", "FRACTAL_NZ_C0_4", "FRACTAL_NZ_C0_8"};
// clang-format on
constexpr auto kMaxLayout = static_cast<Layout>(255);
// The count has 16 bits on a device, and each group costs us a view.
constexpr uint32_t kMaxGroups = 0xffff;

// One letter for each axis, or none if the name does not spell them.
std::string AxisLetters(Layout layout) {
  std::string name = LayoutName(layout);
  return layout != Layout::kNd && name.find_first_not_of("NCDHWL") == std::string::npos ? name : "";
}

bool SameLetters(std::string_view a, std::string_view b) {
  return std::is_permutation(a.begin(), a.end(), b.begin(), b.end());
}

TensorPtr Reordered(const TensorPtr& tensor, std::string_view from, std::string_view to) {
  if (from == to) return tensor;
  std::vector<size_t> order;
  for (const char letter : to) order.push_back(from.find(letter));
  return Permuted(tensor, order);
}

using ReadAs = std::function<TensorPtr(const Shape&)>;

// The first view that `read` gives for the axes `left`, with 1s put among them to make them `rank`.
TensorPtr ReadWithOnes(Shape done, const Shape& left, size_t rank, const ReadAs& read) {
  if (done.size() + left.size() > rank) return nullptr;
  if (done.size() == rank) return read(done);
  if (!left.empty()) {
    done.push_back(left[0]);
    if (TensorPtr view = ReadWithOnes(done, Shape(left.begin() + 1, left.end()), rank, read)) return view;
    done.pop_back();
  }
  done.push_back(1);
  return ReadWithOnes(std::move(done), left, rank, read);
}

class Converter {
 public:
  Converter(const TensorPtr& stored, const LayoutChange& change, std::string_view name)
      : stored_(stored), change_(change), name_(name), groups_(std::max<int64_t>(change.groups, 1)) {}

  TensorPtr Convert() const {
    const Layout from = change_.from;
    if (from == change_.to && !IsPlain(from)) return stored_;
    if (change_.to == Layout::kFractalZ && AxisLetters(from).size() == 4) return WriteFractalZ();
    if (!IsPlain(change_.to)) FailUnsupported();
    if (change_.shape && !CountElements(*change_.shape)) FailUnfit();
    const TensorPtr view = IsPlain(from) ? FromPlain() : IsFractalNz(from) ? FromMatrices() : FromChannels();
    if (!view) FailUnfit();
    return change_.shape ? Reshaped(view, *change_.shape) : view;
  }

 private:
  TensorPtr FromPlain() const {
    const std::string from = AxisLetters(change_.from);
    const std::string to = AxisLetters(change_.to);
    if (from.empty() || to.empty() || from.size() != stored_->shape().size()) {
      return !change_.shape || CountElements(*change_.shape) == stored_->elements() ? stored_ : nullptr;
    }
    if (!SameLetters(from, to)) FailUnsupported();
    const TensorPtr view = Reordered(stored_, from, to);
    return !change_.shape || SameSqueezed(view->shape(), *change_.shape) ? view : nullptr;
  }

  TensorPtr FromMatrices() const {
    const Shape& tiles = stored_->shape();
    if (tiles.size() < 4) FailRank();
    const auto end = tiles.end();
    const auto read = [&](int64_t rows, int64_t columns) {
      Shape shape(tiles.begin(), end - 4);
      shape.insert(shape.end(), {rows, columns});
      return FromFractalNz(stored_, shape);
    };
    if (!change_.shape) return read(end[-3] * end[-2], end[-4] * end[-1]);
    const Shape& shape = *change_.shape;
    // The leading axes may be merged or split.
    const auto fitting = [&](int64_t rows, int64_t columns) {
      TensorPtr view = read(rows, columns);
      return view && view->elements() == CountElements(shape) ? view : nullptr;
    };
    if (TensorPtr view = shape.size() >= 2 ? fitting(shape.end()[-2], shape.back()) : nullptr) return view;
    // A shape that comes from a partner may have its 1s elsewhere.
    Shape squeezed = shape;
    std::erase(squeezed, 1);
    squeezed.insert(squeezed.begin(), {1, 1});
    const int64_t rows = squeezed.end()[-2];
    const int64_t last = squeezed.back();
    if (TensorPtr view = rows != 1 ? fitting(rows, last) : nullptr) return view;
    const TensorPtr row = fitting(1, last);
    const TensorPtr column = fitting(last, 1);
    if (row && column && last > 1) FailRowOrColumn();
    return row ? row : column ? column : fitting(1, 1);
  }

  TensorPtr FromChannels() const {
    const Layout from = change_.from;
    if (from != Layout::kNc1hwc0 && from != Layout::kNdc1hwc0 && from != Layout::kFractalZ) FailUnsupported();
    const std::string_view own = from == Layout::kNdc1hwc0 ? "NCDHW" : "NCHW";
    if (stored_->shape().size() != own.size() + (from == Layout::kFractalZ ? 0 : 1)) FailRank();
    std::vector<std::string> orders = {AxisLetters(change_.to)};
    if (orders[0].empty()) {
      orders = own.size() == 5 ? std::vector<std::string>{"NCDHW", "NDHWC"}
                               : std::vector<std::string>{"NCHW", "NHWC", "HWCN"};
    }
    if (!SameLetters(own, orders[0])) FailUnsupported();
    if (!change_.shape) return Reordered(FromChannelTiles(stored_, PaddedShape()), own, orders[0]);
    if (const Shape& matrix = *change_.shape; from == Layout::kFractalZ && matrix.size() == 2) {
      if (TensorPtr view = ReadChannels({1, 1, matrix[0], matrix[1]}, own, "HWCN")) return view;
    }
    for (const std::string& order : orders) {
      if (change_.shape->size() != own.size()) break;
      if (TensorPtr view = ReadChannels(*change_.shape, own, order)) return view;
    }
    Shape squeezed = *change_.shape;
    std::erase(squeezed, 1);
    for (const std::string& order : orders) {
      const ReadAs read = [&](const Shape& shape) { return ReadChannels(shape, own, order); };
      if (TensorPtr view = ReadWithOnes({}, squeezed, own.size(), read)) return view;
    }
    return nullptr;
  }

  // `shape` and the view have their axes in `order`.
  TensorPtr ReadChannels(const Shape& shape, std::string_view own, std::string_view order) const {
    Shape own_shape;
    for (const char letter : own) own_shape.push_back(shape[order.find(letter)]);
    const TensorPtr view = change_.from == Layout::kFractalZ ? FromFractalZ(stored_, Groups(), own_shape)
                                                             : FromChannelTiles(stored_, own_shape);
    return view ? Reordered(view, own, order) : nullptr;
  }

  Shape PaddedShape() const {
    const Shape& s = stored_->shape();
    if (change_.from == Layout::kFractalZ) {
      Fail("{}: is stored as FRACTAL_Z, which cannot be read without its logical shape; give that shape", name_);
    }
    return s.size() == 5 ? Shape{s[0], s[1] * s[4], s[2], s[3]} : Shape{s[0], s[2] * s[5], s[1], s[3], s[4]};
  }

  TensorPtr WriteFractalZ() const {
    if (stored_->shape().size() != 4) FailRank();
    TensorPtr view = ToFractalZ(Reordered(stored_, AxisLetters(change_.from), "NCHW"), Groups());
    if (!view) Fail("{}: {} cannot be cut into the tiles of FRACTAL_Z; keep its own layout", name_, Stored());
    return view;
  }

  int64_t Groups() const {
    if (groups_ > kMaxGroups) Fail("{}: claims {} groups; the file is damaged, so write it again", name_, groups_);
    return groups_;
  }

  std::string Stored() const {
    return Format("{} {}{}", LayoutName(change_.from), ShapeText(stored_->shape()),
                  groups_ > 1 ? Format(" with {} groups", groups_) : "");
  }

  [[noreturn]] void FailUnsupported() const {
    Fail("{}: is stored as {}, and opdiff has no conversion from that to {}; compare or convert it as it is stored",
         name_, LayoutName(change_.from), LayoutName(change_.to));
  }

  [[noreturn]] void FailRank() const {
    Fail("{}: is stored as {}, but that layout has another number of axes; dump it again", name_, Stored());
  }

  [[noreturn]] void FailRowOrColumn() const {
    Fail("{}: is stored as {}, and its shape {} does not say whether a tile holds a row or a column; dump it in ND",
         name_, Stored(), ShapeText(*change_.shape));
  }

  [[noreturn]] void FailUnfit() const {
    Fail("{}: is stored as {}, which is not the {} shape {} with padding; check that both come from one build", name_,
         Stored(), LayoutName(change_.to), ShapeText(change_.shape.value_or(Shape{})));
  }

  const TensorPtr& stored_;
  const LayoutChange& change_;
  std::string_view name_;
  int64_t groups_;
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

std::string LayoutName(Layout layout) {
  const auto number = static_cast<size_t>(layout);
  if (layout == kMaxLayout) return "MAX";
  return number < std::size(kNames) ? std::string(kNames[number]) : Format("layout {}", number);
}

std::optional<Layout> ParseLayout(std::string_view name) {
  if (name == "MAX") return kMaxLayout;
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name.substr(0, name.find(':')));
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Layout>(found - std::begin(kNames));
}

bool IsPlain(Layout layout) {
  const std::string name = LayoutName(layout);
  return name == "ND" || name == "MD" || name == "RESERVED" || name == "ALL" || name == "NULL" ||
         !AxisLetters(layout).empty();
}

bool IsFractalNz(Layout layout) { return LayoutName(layout).starts_with("FRACTAL_NZ"); }

TensorPtr ConvertLayout(const TensorPtr& stored, const LayoutChange& change, std::string_view name) {
  return Converter(stored, change, name).Convert();
}

}  // namespace opdiff
