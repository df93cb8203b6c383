#pragma once

#include "read/source.h"

namespace opdiff {

// Polygraphy's saved outputs or inputs, as loose tensors with a step for each iteration.
std::shared_ptr<const Reader> PolygraphyReader();

}  // namespace opdiff
