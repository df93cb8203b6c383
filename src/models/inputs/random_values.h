#pragma once

#include <vector>

#include "models/inputs.h"

namespace opdiff {

// Values that suit what each input is for. They depend on the arguments alone, not on the machine or on how they are
// read. Throws Error for a complex input.
std::vector<Feed> RandomFeeds(const ModelInputs& model, const std::vector<Shape>& shapes, uint64_t seed, size_t sample);

// The name of the model's mask, if at these shapes its random values hide nothing.
std::optional<std::string> IdleMask(const ModelInputs& model, const std::vector<Shape>& shapes);

}  // namespace opdiff
