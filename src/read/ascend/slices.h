#pragma once

#include <optional>
#include <vector>

#include "formats/ascend/dump.h"

namespace opdiff::ascend {

// How FFTS+ cut an operator into slices. Each slice's header has all of it, as JSON in its first attribute.
struct SlicePlan {
  bool automatic = false;  // The slices are threads of one operator, whose headers give the shapes of the whole.
  size_t count = 0;
  std::vector<Shape> output_cuts;                // The number of parts along each stored axis.
  std::vector<std::vector<Shape>> input_shapes;  // By thread, then by tensor.
  std::vector<std::vector<Shape>> output_shapes;

  // The axis along which an output is cut, if it is.
  std::optional<size_t> CutAxis(size_t output) const;
};

// Nothing if the header has no plan. Throws Error if it has a damaged one.
std::optional<SlicePlan> ReadSlicePlan(const Dump& dump);

// Gives the tensors of an automatic slice the shapes that its thread worked on.
void TakeSliceShapes(const SlicePlan& plan, size_t thread, Dump& dump);

}  // namespace opdiff::ascend
