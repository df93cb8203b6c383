#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/inputs.h"
#include "models/inputs/random_inputs.h"

namespace opdiff {

// One sample from `files`, with commas between them: one for each input in order, or one that holds all by name.
// What Polygraphy saved gives a sample for each iteration. `given` are the shapes from flags. Throws Error, saying what
// the model expects.
std::vector<std::vector<Feed>> ReadFeeds(const ModelInputs& model, std::string_view files, const PartialShapes& given,
                                         std::vector<std::string>& notes);

// The tensor as that input takes it: in its dtype, and with axes of size 1 added or dropped. Floats may be rounded if
// `may_round`; any other loss throws Error, which starts with `origin`.
TensorPtr FitToInput(const TensorPtr& tensor, const std::string& origin, const ModelInputs& model,
                     const InputSpec& spec, bool may_round);

// The shape in which the input takes such a tensor. Nothing if it takes none.
std::optional<Shape> FittedShape(const Shape& shape, const InputSpec& spec);

}  // namespace opdiff
