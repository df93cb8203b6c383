#pragma once

#include <vector>

#include "models/om/ais_bench.h"
#include "models/om/model.h"

namespace opdiff {

// Finds the model's Aipp operators, and gives their inputs the shape that the source model had. Throws Error.
void ReadAipps(OmModel& model);

// The shape that the source model has for any input that is fed so, pixels or not.
// Only the free axes come from `fed`.
Shape ShapeOfInput(const OmModel& model, size_t input, const Shape& fed);

// The source model's shape of an input with AIPP, with -1 for each axis that is open in the [N, H, W, C] of its pixels.
Shape SourceShape(const InputSpec& spec, const Shape& pixels);

// As MakeSamples, from `inputs`: the model's own, perhaps reconciled with another's. An input with AIPP gets pixels,
// though the flags give its shape as the source model has it.
Samples MakeOmSamples(const OmModel& model, const ModelInputs& inputs, const ModelOptions& options, FreeAxes free_axes);

// The sample for a golden that takes `golden`, after the target has run on it. In place of pixels it holds what AIPP
// made of them, unless `golden_om` has an AIPP of its own there. With an empty `run` the pixels stay: that only checks.
Sample GoldenSample(const OmModel& target, const Sample& sample, const OmRun& run, const ModelInputs& golden,
                    const OmModel* golden_om);

}  // namespace opdiff
