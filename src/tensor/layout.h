#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace opdiff {

// The tiled layouts of Ascend devices. Each function takes the stored tensor, whose rank must be its layout's, and the
// logical shape with channels first. It gives null if that shape is not what was stored, less padding.

// [N, C1, H, W, C0] as [N, C, H, W], or [N, D, C1, H, W, C0] as [N, C, D, H, W].
TensorPtr FromChannelTiles(const TensorPtr& stored, const Shape& shape);

// [..., K1, M1, M0, K0] as [..., M, K].
TensorPtr FromFractalNz(const TensorPtr& stored, const Shape& shape);

// [C1 * H * W, N1, N0, C0] as [N, C, H, W]. Groups, of which there is at least one, lie along the diagonal of N and C.
TensorPtr FromFractalZ(const TensorPtr& stored, int64_t groups, const Shape& shape);

// The reverse, with tiles of 16 and zeros for padding. Null if the groups do not divide N, or the result is too large.
TensorPtr ToFractalZ(const TensorPtr& weights, int64_t groups);

// How an Ascend device stores a tensor, by the numbers of its dumps. Every other number is a Layout too.
enum class Layout : uint8_t {
  kNchw = 0,
  kNhwc = 1,
  kNd = 2,
  kNc1hwc0 = 3,
  kFractalZ = 4,
  kChwn = 14,
  kHwcn = 16,
  kNdhwc = 27,
  kFractalNz = 29,
  kNcdhw = 30,
  kDhwcn = 31,
  kNdc1hwc0 = 32,
  kDhwnc = 36,
};

// "NC1HWC0"; "layout 77" for a number without a name.
std::string LayoutName(Layout layout);
// Ignores a count of groups, as in "FRACTAL_Z:96".
std::optional<Layout> ParseLayout(std::string_view name);

// Whether the stored shape is the logical one, without tiles or padding: ND, NCHW, HWCN and their like.
bool IsPlain(Layout layout);

// FRACTAL_NZ, or one of its variants whose name gives the width of a tile, such as FRACTAL_NZ_C0_16.
bool IsFractalNz(Layout layout);

struct LayoutChange {
  Layout from = Layout::kNd;
  uint32_t groups = 0;  // Of a grouped convolution's weights in FRACTAL_Z; 0 and 1 mean none.
  // ND leaves a plain layout as it is, and reads a tiled one in whichever order of axes fits `shape`, NCHW first.
  Layout to = Layout::kNd;
  // The logical shape, in the axis order of `to`. Axes of size 1 may be missing or extra. The result has exactly
  // this shape, which may drop padding but nothing else. Without it the padding stays, and FRACTAL_Z cannot be read.
  // It plays no part if `to` is tiled. In FRACTAL_NZ its last two axes are the rows and the columns, and in FRACTAL_Z
  // a shape of two axes is [K, N].
  std::optional<Shape> shape;
};

// A lazy view of `stored` in another layout. It reads NC1HWC0, NDC1HWC0, FRACTAL_NZ and FRACTAL_Z as any plain layout
// of their rank, permutes plain layouts, and writes FRACTAL_Z with zeros for padding. A plain layout whose stored
// rank is not that of its name counts as ND. Throws Error, which starts with `name`, if there is no such conversion or
// the shapes do not fit.
TensorPtr ConvertLayout(const TensorPtr& stored, const LayoutChange& change, std::string_view name);

}  // namespace opdiff
