#pragma once

#include <functional>

#include "formats/pickle_bytes.h"
#include "tensor/tensor.h"

namespace opdiff {

// A number, or regular lists and tuples of numbers, as the array that NumPy would make of them: [[1, 2], [3, 4.5]] is
// float64 of shape [2, 2]. Null for anything else, and where that would round an integer.
// Lists may share their items, so `visit` is called for each, and may throw.
TensorPtr AsArrayOfNumbers(const PickleValue& value, PickleBytes& bytes, const std::function<void()>& visit);

}  // namespace opdiff
