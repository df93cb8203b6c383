#pragma once

#include <cstdint>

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

}  // namespace opdiff
