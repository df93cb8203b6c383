#pragma once

#include "models/om/ais_bench.h"

namespace opdiff {

// As MakeSamples, from `inputs`: the model's own, perhaps reconciled with another's. An input with AIPP gets pixels,
// though the flags give its shape as the source model has it.
Samples MakeOmSamples(const OmModel& model, const ModelInputs& inputs, const ModelOptions& options, FreeAxes free_axes);

// The sample for a golden that takes `golden`, after the target has run on it. In place of pixels it holds what AIPP
// made of them, unless `golden_om` has an AIPP of its own there. With an empty `run` the pixels stay: that only checks.
Sample GoldenSample(const OmModel& target, const Sample& sample, const OmRun& run, const ModelInputs& golden,
                    const OmModel* golden_om);

}  // namespace opdiff
