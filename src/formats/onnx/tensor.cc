#include "formats/onnx/tensor.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/protobuf.h"
#include "formats/stream_source.h"

namespace opdiff {
namespace {

// The fields of a TensorProto.
enum : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUInt64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

struct TypeRow {
  int32_t number;
  DType dtype;
  int packed_bits = 0;
  int exponent_bits = 0;  // Only packed floats set this.
};
using enum DType;
constexpr TypeRow kTypes[] = {
    {1, kFloat32},        {2, kUInt8},           {3, kInt8},           {4, kUInt16},          {5, kInt16},
    {6, kInt32},          {7, kInt64},           {9, kBool},           {10, kFloat16},        {11, kFloat64},
    {12, kUInt32},        {13, kUInt64},         {14, kComplex64},     {15, kComplex128},     {16, kBFloat16},
    {17, kFloat8E4M3FN},  {18, kFloat8E4M3FNUZ}, {19, kFloat8E5M2},    {20, kFloat8E5M2FNUZ}, {21, kUInt8, 4},
    {22, kInt8, 4},       {23, kFloat32, 4, 2},  {24, kFloat8E8M0FNU}, {25, kUInt8, 2},       {26, kInt8, 2},
    {27, kFloat32, 6, 2}, {28, kFloat32, 6, 3}};

const TypeRow* RowOf(OnnxType type) {
  const auto* row = std::ranges::find(kTypes, type.number, &TypeRow::number);
  return row == std::end(kTypes) ? nullptr : row;
}

uint64_t BytesFor(OnnxType type, uint64_t elements) { return (elements * type.bits() + 7) / 8; }

// These floats have subnormal numbers, and neither infinity nor NaN.
float PackedFloat(int code, const TypeRow& type) {
  const int mantissa_bits = type.packed_bits - 1 - type.exponent_bits;
  const int mantissa = code & ((1 << mantissa_bits) - 1);
  const int exponent = (code >> mantissa_bits) & ((1 << type.exponent_bits) - 1);
  const int bias = (1 << (type.exponent_bits - 1)) - 1;
  const float magnitude = std::ldexp(static_cast<float>(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0)),
                                     std::max(exponent, 1) - bias - mantissa_bits);
  return (code >> (type.packed_bits - 1)) != 0 ? -magnitude : magnitude;
}

class PackedTensor final : public Tensor {
 public:
  PackedTensor(OnnxType type, const Shape& shape, ByteRange bytes)
      : Tensor(*type.dtype(), shape), type_(*RowOf(type)), bits_(type.bits()), bytes_(std::move(bytes)) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    const uint64_t start = first * bits_ / 8;
    const std::string stored =
        bytes_.source->ReadString(bytes_.offset_bytes + start, ((first + count) * bits_ + 7) / 8 - start);
    for (size_t i = 0; i < count; ++i) {
      const uint64_t bit = (first + i) * bits_;
      // A code of six bits may go on in the next byte. After the last byte, the string has a zero.
      const int code = (LoadUnaligned<uint16_t>(&stored[bit / 8 - start]) >> (bit % 8)) & ((1 << bits_) - 1);
      const bool negative = (code >> (bits_ - 1)) != 0;
      if (dtype() == kFloat32) {
        const float value = PackedFloat(code, type_);
        std::memcpy(out + i * sizeof(value), &value, sizeof(value));
      } else {
        out[i] = static_cast<std::byte>(dtype() == kInt8 && negative ? code - (1 << bits_) : code);
      }
    }
  }

 private:
  const TypeRow& type_;
  int bits_;
  ByteRange bytes_;
};

// The elements of a weight that spells them as varints, or in several fields, as they would lie in memory.
class ListDecoder final : public StreamDecoder {
 public:
  ListDecoder(ByteRange message, OnnxType type)
      : message_(std::move(message)), integer_bytes_(std::clamp(type.bits() / 8, 1, 8)), six_bits_(type.bits() == 6) {}

  uint64_t CountRest() {
    uint64_t size_bytes = 0;
    while (NextItem()) size_bytes += item_bytes_;
    return size_bytes;
  }

  void Next(size_t count, std::byte* out) override {
    for (size_t i = 0; i < count; ++i, --item_bytes_, item_ >>= 8) {
      if (item_bytes_ == 0 && !NextItem()) FailDamaged(*message_.source, "a weight changed while it was read");
      out[i] = static_cast<std::byte>(item_);
    }
  }

 private:
  // A list has one code of six bits in each entry, where memory has four in three bytes.
  bool NextItem() {
    if (!six_bits_) return NextEntry();
    uint64_t packed = 0;
    size_t bits = 0;
    for (; bits < 24 && NextEntry(); bits += 6) packed |= (item_ & 63) << bits;
    item_ = packed;
    item_bytes_ = (bits + 7) / 8;
    return bits > 0;
  }

  bool NextEntry() {
    while (!list_cursor_ || list_cursor_->AtEnd()) {
      if (cursor_.AtEnd()) return false;
      WireField field = ReadField(message_, cursor_);
      integers_ = field.tag == kInt32Data || field.tag == kInt64Data || field.tag == kUInt64Data;
      list_cursor_.reset();
      if (!integers_ && field.tag != kFloatData && field.tag != kDoubleData) continue;
      if (!field.delimited) {
        item_ = field.number;
        item_bytes_ = integers_ ? integer_bytes_ : std::min<uint64_t>(field.content.size_bytes, sizeof(item_));
        return true;
      }
      list_ = std::move(field.content);
      list_cursor_.emplace(list_);
    }
    item_ = integers_ ? list_cursor_->Varint() : list_cursor_->Byte();
    item_bytes_ = integers_ ? integer_bytes_ : 1;
    return true;
  }

  ByteRange message_;
  ByteCursor cursor_{message_};
  size_t integer_bytes_;
  bool six_bits_;
  ByteRange list_;
  std::optional<ByteCursor> list_cursor_;
  bool integers_ = false;
  uint64_t item_ = 0;
  size_t item_bytes_ = 0;  // So many bytes of the item are not yet given out.
};

ByteRange ExternalRange(const OnnxWeight& weight, std::map<std::string, std::string>& entries, OnnxDataFiles& files) {
  const std::shared_ptr<const ByteSource> file = files.Open(entries["location"]);
  const std::optional<int64_t> offset = entries.contains("offset") ? ParseCount(entries["offset"]) : 0;
  if (!offset) FailDamaged(*weight.message.source, Format("the offset of {} is not a number", weight.name));
  ByteRange range{file, static_cast<uint64_t>(*offset), BytesFor(weight.type, weight.elements())};
  if (range.offset_bytes > file->size_bytes() || range.size_bytes > file->size_bytes() - range.offset_bytes) {
    Fail("{}: ends at byte {}, before the end of the weight {}; copy the model's external data again", file->name(),
         file->size_bytes(), weight.name);
  }
  return range;
}

}  // namespace

std::optional<OnnxType> OnnxType::Of(DType dtype) {
  const auto* row = std::ranges::find(kTypes, dtype, &TypeRow::dtype);
  return row == std::end(kTypes) ? std::nullopt : std::optional(OnnxType{row->number});
}

std::optional<DType> OnnxType::dtype() const {
  const TypeRow* row = RowOf(*this);
  return row == nullptr ? std::nullopt : std::optional(row->dtype);
}

int OnnxType::bits() const {
  const TypeRow* row = RowOf(*this);
  return row == nullptr ? 8 : row->packed_bits > 0 ? row->packed_bits : static_cast<int>(8 * SizeOf(row->dtype));
}

std::shared_ptr<const ByteSource> OnnxDataFiles::Open(const std::string& location) {
  if (const auto found = opened_.find(location); found != opened_.end()) return found->second;
  const Path relative = Path(location).lexically_normal();
  if (!StaysInFolder(relative.native())) {
    Fail("{}: names external data '{}', which is not inside its folder; save the model again with its data beside it",
         model_.native(), Printable(location));
  }
  const Path path = model_.parent_path() / relative;
  if (!IsFile(path)) Fail("{}: keeps weights in {}, which is missing; copy it too", model_.native(), path.native());
  // In a model hub's cache, the model and its data are both links into one other folder.
  const Path model = std::filesystem::absolute(model_);
  const auto lies_in = [real = std::filesystem::canonical(path)](const Path& folder) {
    return *real.lexically_relative(folder).begin() != "..";
  };
  if (!lies_in(std::filesystem::canonical(model.parent_path())) &&
      !lies_in(std::filesystem::canonical(model).parent_path())) {
    Fail("{}: keeps weights in {}, which is a link out of its folder; copy the data there instead", model_.native(),
         path.native());
  }
  auto file = std::make_shared<File>(path.native());
  file->Release();  // Some models have a file for each weight.
  return opened_[location] = file;
}

OnnxWeight ReadOnnxWeight(const ByteRange& message, OnnxDataFiles& files) {
  OnnxWeight weight{.message = message};
  std::map<std::string, std::string> entries;
  bool external = false;
  size_t lists = 0;
  ForEachField(message, [&](const WireField& field) {
    if (field.tag == kDims) field.AppendIntegers(weight.shape);
    if (field.tag == kDataType) weight.type.number = static_cast<int32_t>(field.number);
    if (field.tag == kName) weight.name = field.Text();
    if (field.tag == kDataLocation) external = field.number == 1;
    if (field.tag == kRawData || field.tag == kFloatData || field.tag == kDoubleData) {
      weight.data = ++lists == 1 ? std::optional(field.content) : std::nullopt;
    } else if (field.tag == kExternalData) {
      std::string parts[2];
      ForEachField(field.content, [&](const WireField& part) { parts[part.tag == 1 ? 0 : 1] = part.Text(); });
      entries[parts[0]] = parts[1];
    }
  });
  if (weight.shape.size() > kMaxAxes)
    FailDamaged(*message.source, Format("the weight {} has over {} axes", weight.name, kMaxAxes));
  if (!CountElements(weight.shape))
    FailDamaged(*message.source, Format("the weight {} has the shape {}", weight.name, ShapeText(weight.shape)));
  if (external) weight.data = ExternalRange(weight, entries, files);
  if (weight.data && weight.type.dtype() && weight.data->size_bytes != BytesFor(weight.type, weight.elements())) {
    FailDamaged(*message.source, Format("the weight {} of shape {} has {} bytes", weight.name, ShapeText(weight.shape),
                                        weight.data->size_bytes));
  }
  return weight;
}

ByteRange StoredBytes(const OnnxWeight& weight) {
  if (weight.data) return *weight.data;
  const auto start = [message = weight.message, type = weight.type] {
    return std::make_unique<ListDecoder>(message, type);
  };
  return WholeOf(MakeStreamSource(weight.message.source->name(), start()->CountRest(), start));
}

TensorPtr OpenOnnxTensor(OnnxType type, const Shape& shape, const ByteRange& bytes) {
  const std::optional<uint64_t> elements = CountElements(shape);
  if (!type.dtype() || !elements || bytes.size_bytes < BytesFor(type, *elements)) {
    FailDamaged(*bytes.source, Format("{} bytes for a tensor of ONNX type {} and shape {}", bytes.size_bytes,
                                      type.number, ShapeText(shape)));
  }
  if (type.packed()) return std::make_shared<PackedTensor>(type, shape, bytes);
  return MakeTensorIn(bytes, {.dtype = *type.dtype(), .shape = shape});
}

TensorPtr OpenWeight(const OnnxWeight& weight) {
  return OpenOnnxTensor(weight.type, weight.shape, StoredBytes(weight));
}

}  // namespace opdiff
