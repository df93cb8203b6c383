#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace opdiff {

// A tensor in memory, in C order.
struct Elements {
  DType dtype;
  Shape shape;
  std::span<const std::byte> bytes;
  bool sums_in_float64 = false;  // Otherwise narrower floats are summed in float32, a few at a time.
};

// Its Max, Min, Mean and Norm as members of an object in Python's JSON, each followed by a comma. Integers have no
// norm, complex numbers are described by their modulus, and an empty tensor gives an empty text.
std::string StatisticsText(const Elements& elements);

}  // namespace opdiff
