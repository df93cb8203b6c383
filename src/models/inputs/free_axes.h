#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/inputs.h"

namespace opdiff {

// By input. Nothing where it is not known yet.
using PartialShapes = std::vector<std::optional<Shape>>;

// Gives every input a shape. A free axis follows a known one of the same symbol, a decoder's mask covers its past and
// its new steps, and the rest get small sizes, which are added to `chosen` as "batch = 1". Throws Error.
std::vector<Shape> ChooseShapes(const ModelInputs& model, const PartialShapes& known, std::vector<std::string>& chosen);

// Says that this input needs --input-shape.
[[noreturn]] void FailFreeAxes(const ModelInputs& model, const InputSpec& spec);

}  // namespace opdiff
