#include "formats/tensors/pickled_arrays.h"

#include <algorithm>
#include <complex>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "base/limits.h"
#include "formats/byte_range.h"
#include "formats/stream_source.h"
#include "formats/tensors/npy.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

// Before protocol 3, bytes travel as the UTF-8 of the characters U+0000 to U+00FF.
class Latin1Decoder final : public StreamDecoder {
 public:
  explicit Latin1Decoder(ByteRange text) : text_(std::move(text)) {}

  bool done() const { return cursor_.AtEnd(); }

  std::byte NextByte() {
    const uint8_t first = cursor_.Byte();
    if (first < 0x80) return std::byte{first};
    const uint8_t second = cursor_.Byte();
    if ((first & 0xfe) != 0xc2 || (second & 0xc0) != 0x80) {
      FailDamaged(*text_.source, Format("the pickle has an invalid character before byte {}", cursor_.offset()));
    }
    return static_cast<std::byte>(first << 6 | (second & 0x3f));
  }

  void Next(size_t count, std::byte* out) override {
    for (size_t i = 0; i < count; ++i) out[i] = NextByte();
  }

 private:
  ByteRange text_;
  ByteCursor cursor_{text_};
};

ByteRange DecodeLatin1(const ByteRange& text) {
  uint64_t size_bytes = 0;
  for (Latin1Decoder decoder(text); !decoder.done(); decoder.NextByte()) ++size_bytes;
  return WholeOf(
      MakeStreamSource(text.source->name(), size_bytes, [text] { return std::make_unique<Latin1Decoder>(text); }));
}

// NumPy 2 renamed numpy.core.
bool CallsNumpyCore(const PickleValue& call, std::string_view name) {
  for (const std::string_view package : {"numpy._core.", "numpy.core."}) {
    if (call.text.starts_with(package) && call.text.substr(package.size()) == name) return true;
  }
  return false;
}

struct ArrayParts {
  const PickleValue& shape;
  const PickleValue& dtype;  // numpy.dtype(code, ...), with the byte order second in its state.
  const PickleValue& data;
  bool fortran_order;
  const PickleValue* axes = nullptr;  // If set, axis i of the array is axis axes[i] of the stored `shape`.
};

// False unless `axes` names each axis once.
bool Permute(const PickleValue& axes, StridedLayout& layout) {
  const auto order = AsIntegers(axes);
  std::vector<int64_t> all(layout.shape.size());
  std::iota(all.begin(), all.end(), 0);
  if (!order || !std::ranges::is_permutation(*order, all)) return false;
  const Shape shape = std::exchange(layout.shape, {});
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  for (const int64_t axis : *order) {
    layout.shape.push_back(shape[static_cast<size_t>(axis)]);
    layout.strides.push_back(strides[static_cast<size_t>(axis)]);
  }
  return true;
}

std::optional<DType> ElementType(const PickleValue& dtype) {
  // ml_dtypes gives its own class in place of a code.
  const PickleValue& code = dtype.argument(0);
  if (code.kind == PickleKind::kGlobal) return ParseDType(code.text);
  return code.text.starts_with('V') ? std::nullopt : ParseNumpyCode(code.text);
}

PickledItem Rebuild(const ArrayParts& parts, PickleBytes& bytes) {
  const auto dtype = ElementType(parts.dtype);
  if (!dtype) return PickledItem::Declined(DescribeNumpyArray(parts.dtype.argument(0).text));
  auto shape = AsIntegers(parts.shape);
  const auto data = bytes.Open(parts.data);
  if (!shape || !CountElements(*shape) || !data) return PickledItem::Declined("a NumPy array in an unknown form");
  StridedLayout layout{
      .dtype = *dtype, .shape = std::move(*shape), .big_endian = parts.dtype.state_item(1).text == ">"};
  if (parts.axes != nullptr && !Permute(*parts.axes, layout)) {
    return PickledItem::Declined("a NumPy array with its axes in an unknown order");
  }
  if (parts.fortran_order) layout.strides = ColumnMajorStrides(layout.shape);
  return {MakeTensorIn(*data, std::move(layout))};
}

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

std::optional<ByteRange> PickleBytes::Open(const PickleValue& value) {
  const auto& source = pickle_.range().source;
  if (value.kind == PickleKind::kBytes) return ByteRange{source, value.offset_bytes, value.size_bytes};
  if (value.Is(PickleKind::kCall, "__builtin__.bytes") && value.arguments->items.empty()) return ByteRange{source};
  const PickleValue& text = value.argument(0);
  if (!value.Is(PickleKind::kCall, "_codecs.encode") || text.kind != PickleKind::kString) return std::nullopt;
  ByteRange& decoded = decoded_[&text];
  if (!decoded.source) decoded = DecodeLatin1({source, text.offset_bytes, text.size_bytes});
  return decoded;
}

bool MakesArray(const PickleValue& call) {
  return CallsNumpyCore(call, "multiarray._reconstruct") || CallsNumpyCore(call, "numeric._frombuffer");
}

std::optional<PickledItem> RebuildArray(const PickleValue& call, PickleBytes& bytes) {
  if (CallsNumpyCore(call, "multiarray._reconstruct")) {
    return Rebuild({call.state_item(1), call.state_item(2), call.state_item(4), call.state_item(3).integer != 0},
                   bytes);
  }
  if (!CallsNumpyCore(call, "numeric._frombuffer")) return std::nullopt;
  const std::string_view order = call.argument(3).text;
  const PickleValue* axes = order == "C" || order == "F" ? nullptr : &call.argument(4);
  return Rebuild({call.argument(2), call.argument(1), call.argument(0), order == "F", axes}, bytes);
}

const PickleValue* ObjectsOfArray(const PickleValue& call) {
  const bool of_objects =
      CallsNumpyCore(call, "multiarray._reconstruct") && call.state_item(2).argument(0).text.starts_with('O');
  return of_objects && call.state_item(4).kind == PickleKind::kList ? &call.state_item(4) : nullptr;
}

bool MakesNumpyScalar(const PickleValue& call) {
  return call.kind == PickleKind::kCall && CallsNumpyCore(call, "multiarray.scalar");
}

PickledItem RebuildScalar(const PickleValue& call, PickleBytes& bytes) {
  return Rebuild({PickleValue{.kind = PickleKind::kTuple}, call.argument(0), call.argument(1), false}, bytes);
}

TensorPtr AsArrayOfNumbers(const PickleValue& value, PickleBytes& bytes, const std::function<void()>& visit) {
  Numbers numbers(value, bytes, visit);
  return numbers.Add(value, 0) ? numbers.Take() : nullptr;
}

}  // namespace opdiff
