#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "compat/msaccucmp/flags.h"
#include "tensor/tensor.h"

namespace opdiff::msaccucmp {

// Two tensors of one shape.
struct ElementPair {
  TensorPtr target;
  TensorPtr golden;
  std::string axes;  // The title of the coordinates: "N C H W".
};

// An error that is not finite counts as 0.
struct ErrorRanges {
  double min_absolute = 0;
  double max_absolute = 0;
  double min_relative = 0;
  double max_relative = 0;
  uint64_t nonfinite = 0;  // Of the absolute errors.
};

// Writes the tables of every element and of the worst ones, in one pass. `path_of` takes the ending of a file's name.
ErrorRanges WriteElementTables(const ElementPair& pair, const SingleOp& choice,
                               const std::function<Path(std::string_view)>& path_of);

}  // namespace opdiff::msaccucmp
