#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/inputs.h"

namespace opdiff {

// Each input has a shape, or nothing while that is not known.
using PartialShapes = std::vector<std::optional<Shape>>;

// A free batch axis gets this size as well as 1, since a model that mixes the members of a batch is right on one.
inline constexpr int64_t kWideBatch = 2;

// Gives every input a shape. A free axis follows a known one of the same symbol, a decoder's mask covers its past and
// its new steps, and the rest get small sizes, which are added to `chosen` as "n = 16". A free batch axis gets the
// size `batch`, and is added as "batch = 1 or 2". Throws Error.
std::vector<Shape> ChooseShapes(const ModelInputs& model, const PartialShapes& known, int64_t batch,
                                std::vector<std::string>& chosen);

// Says that this input needs --input-shape.
[[noreturn]] void FailFreeAxes(const ModelInputs& model, const InputSpec& spec);

// Values that suit what each input is for. They depend on the arguments alone, not on the machine or on how they are
// read. Throws Error for a complex input.
std::vector<Feed> RandomFeeds(const ModelInputs& model, const std::vector<Shape>& shapes, uint64_t seed, size_t sample);

// The name of the model's mask, if at these shapes its random values hide nothing.
std::optional<std::string> IdleMask(const ModelInputs& model, const std::vector<Shape>& shapes);

}  // namespace opdiff
