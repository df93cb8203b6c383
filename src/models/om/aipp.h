#pragma once

#include <vector>

#include "models/om/model.h"

namespace opdiff {

// Finds the model's Aipp operators, and gives their inputs the shape that the source model had. Throws Error.
void ReadAipps(OmModel& model);

// The uint8 tensor that stands for an input of that shape: [N, H, W, bytes], or [N, H * 3 / 2, W] in YUV420.
Shape PixelShape(const Aipp& aipp, const InputSpec& spec, const Shape& shape);

// The other way round, for any input. Only the free axes come from `fed`.
Shape ShapeOfInput(const OmModel& model, size_t input, const Shape& fed);

// What the Aipp operator made of the pixels, in the axes that `wanted` has. `folders` hold the model's dumps.
TensorPtr ReadAippOutput(const OmModel& model, const Aipp& aipp, const std::vector<Path>& folders,
                         const InputSpec& wanted);

// The source model's shape of an input with AIPP, with -1 for each axis that is open in the [N, H, W, C] of its pixels.
Shape SourceShape(const InputSpec& spec, const Shape& pixels);

}  // namespace opdiff
