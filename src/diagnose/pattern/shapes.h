#pragma once

#include <optional>
#include <string>

#include "diagnose/diagnosis.h"
#include "diagnose/pattern/survey.h"

namespace opdiff::pattern {

// "[0, 3, 17]".
std::string Coordinates(const Shape& shape, uint64_t index);

// Each test recognises one shape that an error can have.

using Found = std::optional<Description>;

// A pattern must account for this share of the squared error.
inline constexpr double kExplained = 0.85;

Found NonFinite(const Subject& subject, const Survey& survey);
Found Outliers(const Subject& subject, const Survey& survey);
Found ScaleOrOffset(const FitSums& fit);
// Where the reference has a shape of its own.
Found OtherAxes(const Subject& subject, const Survey& survey, const Shape& reference_shape);
Found Transposed(const Subject& subject, const Survey& survey);
Found Permuted(const Subject& subject, const Survey& survey);
Found Narrowed(const Survey& survey, DType dtype);
Found Region(const Subject& subject, const Survey& survey);
// Always finds something: the worst element.
Description Unshaped(const Subject& subject, const Survey& survey);

// What the four statistics alone can show.
Found FromStatistics(const Value& target, const Value& golden);

// "bfloat16", or "a float with 2 mantissa bits".
std::string FormatWithBits(int mantissa_bits);

}  // namespace opdiff::pattern
