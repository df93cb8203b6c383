#include "compat/msaccucmp/statistics_text.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/format.h"
#include "base/text.h"
#include "tensor/blocks.h"
#include "tensor/decode.h"

namespace opdiff::msaccucmp {
namespace {

// The nearest float16, or float32, to a finite number.
double Rounded(double value, DType dtype) {
  const int least_exponent = dtype == DType::kFloat16 ? -13 : -125;
  int exponent = 0;
  std::frexp(value, &exponent);
  const int unit = std::max(exponent, least_exponent) - Info(dtype).precision_bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

// As NumPy prints a scalar: with the fewest digits that tell it from its neighbours in that dtype.
std::string NumberText(long double number, DType dtype) {
  if (dtype == DType::kBool) return number != 0 ? "True" : "False";
  if (IsExact(dtype)) return Format("{:.0f}", number);
  auto value = static_cast<double>(number);
  if (std::isfinite(value) && dtype != DType::kFloat64) {
    const double exact = Rounded(value, dtype);
    int digits = 0;
    do {
      value = std::strtod(Format("{:.{}e}", exact, digits++).c_str(), nullptr);
    } while (Rounded(value, dtype) != exact);
  }
  std::string text;
  AppendFloat(text, value);
  return text;
}

}  // namespace

std::string StatisticsText(const Tensor& tensor) {
  if (tensor.elements() == 0) return "[Max: nan] [Min: nan] [Mean: nan]";
  long double most = -INFINITY;
  long double least = INFINITY;
  long double sum = 0;
  ForEachBlock<long double>(tensor, [&](uint64_t, const std::vector<long double>& numbers) {
    for (size_t i = 0; i < numbers.size(); i += IsComplex(tensor.dtype()) ? 2 : 1) {
      if (numbers[i] > most || std::isnan(numbers[i])) most = numbers[i];
      if (numbers[i] < least || std::isnan(numbers[i])) least = numbers[i];
      sum += numbers[i];
    }
  });
  const DType dtype = Info(tensor.dtype()).part;
  return Format("[Max: {}] [Min: {}] [Mean: {}]", NumberText(most, dtype), NumberText(least, dtype),
                NumberText(sum / tensor.elements(), IsExact(dtype) ? DType::kFloat64 : dtype));
}

}  // namespace opdiff::msaccucmp
