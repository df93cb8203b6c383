#include "tensor/layout.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/fail.h"
#include "tensor/tiles.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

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
