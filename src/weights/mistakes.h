// Knows the usual mistakes of converters. Each is undone on a corner of the weight, and named if that mends it.

#pragma once

#include <optional>

#include "diagnose/diagnosis.h"
#include "tensor/quantized.h"

namespace opdiff::weights {

// The tensors have one shape. Each throws Error.
std::optional<Description> DescribeCodes(const QuantizedTensor& target, const Tensor& golden);
std::optional<Description> DescribeRows(const Tensor& target, const Tensor& golden);

// Whether a tensor of the same shape holds what the target does, but for rounding.
bool Holds(const Tensor& target, const Tensor& other);

}  // namespace opdiff::weights
