#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensor/dtype.h"

namespace opdiff {

// The dtype of a NumPy type code without its byte order, such as "f4". Nothing if it is no number, or is ambiguous.
std::optional<DType> ParseNumpyCode(std::string_view code);

// For a code that ParseNumpyCode declines: a phrase such as "an array of strings (dtype U2)".
std::string DescribeNumpyArray(std::string_view code);

// Nothing if NumPy itself lacks the dtype.
std::optional<std::string_view> NumpyCode(DType dtype);

}  // namespace opdiff
