#include "record/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "base/bytes.h"
#include "base/format.h"
#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/summary.h"

namespace opdiff {
namespace {

// The largest value, the least, the sum and the sum of squares.
using Summary = std::array<double, 4>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Summary kOfNothing = {-kInfinity, kInfinity, 0, 0};

Summary Joined(const Summary& a, const Summary& b) {
  return {std::max(a[0], b[0]), std::min(a[1], b[1]), a[2] + b[2], a[3] + b[3]};
}

Summary Summarize(std::span<const float> values) { return SummarizeFloats(values); }

Summary Summarize(std::span<const double> values) {
  Summary summary = kOfNothing;
  for (const double value : values) summary = Joined(summary, {value, value, value, value * value});
  return summary;
}

template <typename Real>
Summary SummarizeAs(DType dtype, std::span<const std::byte> bytes) {
  constexpr size_t kBlockElements = 4096;
  const size_t size_bytes = SizeOf(dtype);
  const size_t parts = IsComplex(dtype) ? 2 : 1;
  std::vector<Real> block(parts * std::min(kBlockElements, bytes.size() / size_bytes));
  Summary summary = kOfNothing;
  while (!bytes.empty()) {
    const size_t count = std::min(kBlockElements, bytes.size() / size_bytes);
    Decode(Info(dtype).part, bytes.data(), parts * count, block.data());
    for (size_t i = 0; parts == 2 && i < count; ++i) block[i] = std::hypot(block[2 * i], block[2 * i + 1]);
    summary = Joined(summary, Summarize(std::span<const Real>(block.data(), count)));
    bytes = bytes.subspan(count * size_bytes);
  }
  return summary;
}

Summary SummarizeElements(const Elements& elements) {
  const auto& [dtype, shape, bytes, sums_in_float64] = elements;
  if (sums_in_float64 || Info(dtype).part == DType::kFloat64) return SummarizeAs<double>(dtype, bytes);
  if (dtype != DType::kFloat32 || reinterpret_cast<uintptr_t>(bytes.data()) % alignof(float) != 0) {
    return SummarizeAs<float>(dtype, bytes);
  }
  return SummarizeFloats({reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)});
}

void AppendMember(std::string& text, std::string_view start, double number) {
  text += start;
  if (std::isfinite(number)) {
    AppendFloat(text, number);
  } else {
    text += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
  text += ',';
}

std::string OfFloats(const Elements& elements) {
  const auto [most, least, sum, squares] = SummarizeElements(elements);
  const size_t count = elements.bytes.size() / SizeOf(elements.dtype);
  std::string text;
  AppendMember(text, "\"Max\":", std::isnan(squares) ? squares : most);
  AppendMember(text, "\"Min\":", std::isnan(squares) ? squares : least);
  AppendMember(text, "\"Mean\":", sum / static_cast<double>(count));
  AppendMember(text, "\"Norm\":", std::sqrt(squares));
  return text;
}

// Integers count as int64 and their sum wraps around, as on a device, so that the two give equal numbers.
template <typename Integer>
std::string OfIntegers(const Elements& elements) {
  const size_t count = elements.bytes.size() / sizeof(Integer);
  int64_t most = std::numeric_limits<int64_t>::min();
  int64_t least = std::numeric_limits<int64_t>::max();
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
    const auto value = static_cast<int64_t>(LoadUnaligned<Integer>(elements.bytes.data() + i * sizeof(Integer)));
    most = std::max(most, value);
    least = std::min(least, value);
    sum += static_cast<uint64_t>(value);
  }
  std::string text = elements.dtype == DType::kBool ? Format(R"("Max":{},"Min":{},)", most != 0, least != 0)
                                                    : Format(R"("Max":{},"Min":{},)", most, least);
  AppendMember(text, "\"Mean\":", static_cast<double>(static_cast<int64_t>(sum)) / static_cast<double>(count));
  return text;
}

}  // namespace

std::string StatisticsText(const Elements& elements) {
  if (elements.bytes.empty()) return {};
  if (!IsExact(elements.dtype)) return OfFloats(elements);
  const bool is_signed = Info(elements.dtype).kind == NumberKind::kSigned;
  switch (SizeOf(elements.dtype)) {
    case 1:
      return is_signed ? OfIntegers<int8_t>(elements) : OfIntegers<uint8_t>(elements);
    case 2:
      return is_signed ? OfIntegers<int16_t>(elements) : OfIntegers<uint16_t>(elements);
    case 4:
      return is_signed ? OfIntegers<int32_t>(elements) : OfIntegers<uint32_t>(elements);
    default:
      return OfIntegers<int64_t>(elements);
  }
}

}  // namespace opdiff
