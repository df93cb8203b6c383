#pragma once

#include "tensor/tensor.h"

namespace opdiff {

// The same tensor, for one that is cheap only in large blocks, as a transposed one is. A thread that reads it in order
// gets a few megabytes at once, and keeps them for its next reads.
TensorPtr WithReadAhead(const TensorPtr& tensor);

}  // namespace opdiff
