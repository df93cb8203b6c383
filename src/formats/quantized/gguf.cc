#include "formats/quantized/gguf.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/quantized/gguf_blocks.h"
#include "tensor/decode.h"

namespace opdiff::gguf {
namespace {

constexpr uint64_t kMostEntries = 1 << 20;
constexpr uint64_t kLongestName = 64 << 10;
constexpr uint64_t kLongestKeptText = 256;
constexpr uint64_t kMostAxes = 8;

constexpr uint32_t kString = 8;
constexpr uint32_t kArray = 9;
// By the type of a value. Those two have none.
constexpr std::optional<DType> kNumbers[] = {DType::kUInt8,
                                             DType::kInt8,
                                             DType::kUInt16,
                                             DType::kInt16,
                                             DType::kUInt32,
                                             DType::kInt32,
                                             DType::kFloat32,
                                             DType::kBool,
                                             {},
                                             {},
                                             DType::kUInt64,
                                             DType::kInt64,
                                             DType::kFloat64};

struct Entry {
  std::string name;
  Shape shape;
  uint32_t type = 0;
  uint64_t offset_bytes = 0;
};

class Parser {
 public:
  explicit Parser(const std::shared_ptr<const ByteSource>& source) : whole_(WholeOf(source)), cursor_(whole_) {}

  TensorFile Parse() && {
    cursor_.Skip(kMagic.size());
    const uint64_t version = cursor_.Little(4);
    const std::string& name = whole_.source->name();
    if (version != 0 && version % (1 << 16) == 0)
      Fail("{}: is a big-endian GGUF file, which opdiff does not read; convert it with gguf-convert-endian", name);
    if (version != 2 && version != 3)
      Fail("{}: is a GGUF file of version {}, and opdiff reads 2 and 3; convert the model again", name, version);
    const uint64_t tensors = Count(kMostEntries, "tensors");
    for (uint64_t keys = Count(kMostEntries, "keys"); keys > 0; --keys) ReadKey();
    std::vector<Entry> entries;
    while (entries.size() < tensors) entries.push_back(ReadEntry());
    const auto stated = file_.metadata.find("general.alignment");
    const auto alignment =
        static_cast<uint64_t>(stated == file_.metadata.end() ? 32 : ParseCount(stated->second).value_or(0));
    if (!std::has_single_bit(alignment) || alignment > UINT32_MAX)
      Reject("has a general.alignment that is no power of two");
    const auto aligned = [&](uint64_t offset) { return (offset + alignment - 1) / alignment * alignment; };
    std::set<std::string_view> names;
    uint64_t end = aligned(cursor_.offset());
    for (const Entry& entry : entries) {
      if (!names.insert(entry.name).second) RejectTensor(entry, "appears twice");
      if (entry.offset_bytes % alignment != 0)
        RejectTensor(entry, Format("lies at {}, which is not aligned", entry.offset_bytes));
      end = std::max(end, aligned(AddTensor(entry, aligned(cursor_.offset()))));
    }
    if (end < whole_.size_bytes && file_.skipped.empty()) file_.SkipRest(After(whole_, end));
    return std::move(file_);
  }

 private:
  [[noreturn]] void Reject(std::string_view what) const {
    FailDamaged(*whole_.source, Format("its GGUF header {}, before byte {}", what, cursor_.offset()));
  }

  [[noreturn]] void RejectTensor(const Entry& entry, std::string_view what) const {
    FailDamaged(*whole_.source, Format("its tensor \"{}\" {}", Printable(entry.name, 100), what));
  }

  uint64_t Count(uint64_t most, std::string_view things, size_t size_bytes = 8) {
    const uint64_t count = cursor_.Little(size_bytes);
    if (count > most) Reject(Format("claims {} {}, of at most {}", Grouped(count), things, Grouped(most)));
    if (cursor_.offset() > kMaxHeaderBytes) Reject(Format("is longer than {} MiB", kMaxHeaderBytes >> 20));
    return count;
  }

  std::string Text(uint64_t size_bytes) {
    std::string text(size_bytes, '\0');
    cursor_.Read(text.size(), text.data());
    return text;
  }

  void ReadKey() {
    std::string key = Text(Count(kLongestName, "bytes in a key"));
    if (std::optional<std::string> value = ReadValue(cursor_.Little(4), 0))
      file_.metadata[std::move(key)] = std::move(*value);
  }

  // Nothing for a list or a long text.
  std::optional<std::string> ReadValue(uint64_t type, size_t depth) {
    if (type >= std::size(kNumbers)) Reject(Format("has a value of the unknown type {}", type));
    if (type == kArray) {
      SkipArray(depth);
      return std::nullopt;
    }
    if (type == kString) {
      const uint64_t size_bytes = Count(kMaxHeaderBytes, "bytes in a text");
      if (size_bytes <= kLongestKeptText && depth == 0) return Text(size_bytes);
      cursor_.Skip(size_bytes);
      return std::nullopt;
    }
    const DType dtype = kNumbers[type].value_or(DType::kUInt8);
    const uint64_t bits = cursor_.Little(SizeOf(dtype));
    double number = 0;
    Decode(dtype, reinterpret_cast<const std::byte*>(&bits), 1, &number);
    return Format("{}", number);
  }

  void SkipArray(size_t depth) {
    if (depth == kMaxNesting) Reject("nests its lists too deeply");
    const uint64_t type = cursor_.Little(4);
    uint64_t items = Count(kMaxHeaderBytes, "items in a list");
    if (const std::optional<DType> dtype = type < std::size(kNumbers) ? kNumbers[type] : std::nullopt)
      return cursor_.Skip(items * SizeOf(*dtype));
    for (; items > 0; --items) ReadValue(type, depth + 1);
  }

  Entry ReadEntry() {
    Entry entry{Text(Count(kLongestName, "bytes in a name"))};
    entry.shape.resize(Count(kMostAxes, "axes", 4));
    // The fastest axis is listed first.
    for (size_t axis = entry.shape.size(); axis-- > 0;)
      entry.shape[axis] = static_cast<int64_t>(Count(kMaxElements, "elements along an axis"));
    entry.type = static_cast<uint32_t>(cursor_.Little(4));
    entry.offset_bytes = Count(INT64_MAX, "bytes before a tensor");
    return entry;
  }

  // Returns the byte at which it ends.
  uint64_t AddTensor(const Entry& entry, uint64_t data_offset) {
    const Type* type = FindType(entry.type);
    if (type == nullptr) {
      file_.skipped.push_back({entry.name, Format("a tensor of the unknown GGUF type {}", entry.type)});
      return 0;
    }
    const std::optional<uint64_t> elements = CountElements(entry.shape);
    if (!elements || (entry.shape.empty() ? 1 : entry.shape.back()) % type->elements != 0)
      RejectTensor(entry, Format("has the shape {}, which {} cannot hold", ShapeText(entry.shape), type->name));
    const ByteRange data{whole_.source, data_offset + entry.offset_bytes,
                         *elements / type->elements * type->size_bytes};
    if (data.size_bytes > 0) whole_.source->Require(data.offset_bytes, data.size_bytes);
    if (type->plain) {
      const ByteRange held = data.size_bytes > 0 ? data : ByteRange{whole_.source};
      file_.tensors.push_back({entry.name, MakeTensorIn(held, {*type->plain, entry.shape})});
    } else if (type->unpack != nullptr) {
      // Only the first part of a split model says whether an importance matrix was used.
      const bool calibrated = file_.metadata.contains("quantize.imatrix.entries_count") ||
                              file_.metadata.contains("quantize.imatrix.file") ||
                              !file_.metadata.contains("general.architecture");
      file_.tensors.push_back(NamedTensor::Decoded(entry.name, MakeTensor(*type, entry.shape, data, calibrated)));
    } else {
      file_.skipped.push_back(
          {entry.name, Format("a tensor of the GGUF type {}, which opdiff does not decode", type->name)});
    }
    // These hold factors that transformers has in its configuration, with which they are compared.
    if (entry.name.starts_with("rope_f") && !file_.tensors.empty())
      file_.tensors.back().optional = type->plain.has_value();
    return data.offset_bytes + data.size_bytes;
  }

  ByteRange whole_;
  ByteCursor cursor_;
  TensorFile file_;
};

}  // namespace

TensorFile Read(const std::shared_ptr<const ByteSource>& source) { return Parser(source).Parse(); }

}  // namespace opdiff::gguf
