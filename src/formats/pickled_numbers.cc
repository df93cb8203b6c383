#include "formats/pickled_numbers.h"

#include <algorithm>
#include <complex>
#include <utility>

#include "base/limits.h"
#include "formats/pickled_array.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

bool IsSequence(const PickleValue& value) { return value.kind == Kind::kList || value.kind == Kind::kTuple; }

class Numbers {
 public:
  Numbers(const PickleValue& first, PickleBytes& bytes, const std::function<void()>& visit)
      : bytes_(bytes), visit_(visit) {
    for (const PickleValue* at = &first; IsSequence(*at) && shape_.size() < kMaxAxes; at = &(*at)[0])
      shape_.push_back(std::ssize(at->items));
  }

  // False unless `value` is numbers in the shape of the axes from `axis` on.
  bool Add(const PickleValue& value, size_t axis) {
    visit_();
    if (axis == shape_.size()) return AddNumber(value);
    return IsSequence(value) && !value.items.empty() && std::ssize(value.items) == shape_[axis] &&
           std::ranges::all_of(value.items, [&](const PickleValue* item) { return Add(*item, axis + 1); });
  }

  TensorPtr Take() {
    if (level_ >= kReal && has_long_integer_) return nullptr;
    if (level_ == kBool) {
      for (size_t i = 0; i < stored_.size() / sizeof(int64_t); ++i) stored_[i] = stored_[i * sizeof(int64_t)];
    }
    constexpr DType kDTypes[] = {DType::kBool, DType::kInt64, DType::kFloat64, DType::kComplex128};
    return MakeStridedTensor(std::make_shared<MemorySource>("memory", std::move(stored_)), {kDTypes[level_], shape_});
  }

 private:
  enum Level : uint8_t { kBool, kInteger, kReal, kComplex };

  bool AddNumber(const PickleValue& value) {
    if (value.kind == Kind::kBool || value.kind == Kind::kInteger)
      return Keep(value.kind == Kind::kBool ? kBool : kInteger, static_cast<long double>(value.integer));
    if (value.kind == Kind::kFloat) return Keep(kReal, value.real);
    if (value.Is(Kind::kCall, "builtins.complex") || value.Is(Kind::kCall, "__builtin__.complex"))
      return Keep(kComplex, {value.argument(0).real, value.argument(1).real});
    const TensorPtr scalar = MakesNumpyScalar(value) ? RebuildScalar(value, bytes_).tensor : nullptr;
    if (!scalar) return false;
    const std::vector<long double> parts = ReadNumbers<long double>(*scalar, 0, 1);
    if (parts.size() == 2) return Keep(kComplex, {parts[0], parts[1]});
    if (!IsExact(scalar->dtype())) return Keep(kReal, parts[0]);
    return parts[0] < 0x1p63L && Keep(scalar->dtype() == DType::kBool ? kBool : kInteger, parts[0]);
  }

  // The numbers are stored in the widest type so far, and bools as integers. Only long double holds all of those.
  bool Keep(Level level, std::complex<long double> number) {
    if (level > level_) {
      const Level narrower = std::exchange(level_, level);
      const std::string earlier = std::exchange(stored_, {});
      for (size_t at = 0; at < earlier.size(); at += sizeof(int64_t)) {
        Append(narrower == kReal ? static_cast<long double>(LoadUnaligned<double>(&earlier[at]))
                                 : static_cast<long double>(LoadUnaligned<int64_t>(&earlier[at])));
      }
    }
    has_long_integer_ = has_long_integer_ || (level == kInteger && std::abs(number.real()) > 0x1p53L);
    Append(number);
    return true;
  }

  void Append(std::complex<long double> number) {
    const auto append = [&](auto part) { stored_.append(reinterpret_cast<const char*>(&part), sizeof(part)); };
    level_ <= kInteger ? append(static_cast<int64_t>(number.real())) : append(static_cast<double>(number.real()));
    if (level_ == kComplex) append(static_cast<double>(number.imag()));
  }

  PickleBytes& bytes_;
  const std::function<void()>& visit_;
  Shape shape_;
  Level level_ = kBool;
  bool has_long_integer_ = false;
  std::string stored_;
};

}  // namespace

TensorPtr AsArrayOfNumbers(const PickleValue& value, PickleBytes& bytes, const std::function<void()>& visit) {
  Numbers numbers(value, bytes, visit);
  return numbers.Add(value, 0) ? numbers.Take() : nullptr;
}

}  // namespace opdiff
