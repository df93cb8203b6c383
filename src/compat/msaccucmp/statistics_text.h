#pragma once

#include <string>

#include "tensor/tensor.h"

namespace opdiff::msaccucmp {

// "[Max: 700.0] [Min: 0.0] [Mean: 350.0]", with numbers as NumPy prints them. Of a complex tensor, the real parts
// count.
std::string StatisticsText(const Tensor& tensor);

}  // namespace opdiff::msaccucmp
