#include "formats/tensors/safetensors.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/byte_range.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/json.h"

namespace opdiff {
namespace {

using NamedDType = std::pair<std::string_view, DType>;

constexpr NamedDType kNames[] = {
    {"BOOL", DType::kBool},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"U8", DType::kUInt8},
    {"U16", DType::kUInt16},
    {"U32", DType::kUInt32},
    {"U64", DType::kUInt64},
    {"F8_E4M3", DType::kFloat8E4M3FN},
    {"F8_E4M3FNUZ", DType::kFloat8E4M3FNUZ},
    {"F8_E5M2", DType::kFloat8E5M2},
    {"F8_E5M2FNUZ", DType::kFloat8E5M2FNUZ},
    {"F8_E8M0", DType::kFloat8E8M0FNU},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBFloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"C64", DType::kComplex64},
};

struct Header {
  std::vector<std::pair<std::string, StridedLayout>> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::pair<std::string, std::string>> metadata;
  uint64_t end_offset = 0;  // The last tensor ends at this byte of the file.
};

// Depth 1 is the header, 2 a tensor's entry, and 3 one of its two lists.
class HeaderReader final : public JsonHandler {
 public:
  HeaderReader(const ByteSource& source, uint64_t data_offset) : source_(source), data_offset_(data_offset) {
    header_.end_offset = data_offset;
    // An entry takes about 80 bytes.
    const size_t entries = std::min(data_offset / 80, uint64_t{1} << 18);
    keys_.reserve(entries);
    header_.tensors.reserve(entries);
  }

  Header TakeHeader() { return std::move(header_); }

  void Key(std::string_view key) override {
    if (depth_ == 2) field_ = key;
    if (depth_ != 1) return;
    entry_ = {.key = std::string(key)};
    if (!keys_.emplace(entry_.key).second) Reject("appears twice");
  }

  void Leaf(const JsonLeaf& leaf) override {
    if (entry_.key == kSafetensorsMetadataKey) {
      if (depth_ == 2 && leaf.type == JsonType::kString) header_.metadata.emplace_back(field_, leaf.text);
      return;
    }
    if (depth_ <= 1) Reject("is not an object");
    if (depth_ == 2 && field_ == "dtype") entry_.dtype = leaf.text;
    auto* list = List();
    if (list == nullptr) return;
    if (depth_ != 3 || leaf.type != JsonType::kInteger || leaf.integer < 0 || (*list)->size() == kMaxAxes) {
      Reject("has an impossible " + field_);
    }
    (*list)->push_back(leaf.integer);
  }

  void Open(bool /*is_object*/) override {
    if (++depth_ == 2) field_.clear();
    if (auto* list = List(); list != nullptr && depth_ == 3) list->emplace().reserve(2);
  }

  void Close() override {
    if (--depth_ == 1 && entry_.key != kSafetensorsMetadataKey) AddEntry();
  }

 private:
  struct Entry {
    std::string key;
    std::string dtype;
    std::optional<Shape> shape;
    std::optional<std::vector<int64_t>> offsets;
  };

  std::optional<std::vector<int64_t>>* List() {
    if (field_ == "shape") return &entry_.shape;
    return field_ == "data_offsets" ? &entry_.offsets : nullptr;
  }

  void AddEntry() {
    if (entry_.dtype.empty() || !entry_.shape || !entry_.offsets || entry_.offsets->size() != 2) {
      Reject("lacks its dtype, shape or data_offsets");
    }
    const auto begin = static_cast<uint64_t>(entry_.offsets->front());
    const auto end = static_cast<uint64_t>(entry_.offsets->back());
    header_.end_offset = std::max(header_.end_offset, data_offset_ + end);
    const auto* known = std::ranges::find(kNames, entry_.dtype, &NamedDType::first);
    if (known == std::end(kNames)) {
      header_.skipped.push_back({entry_.key, "a tensor of the unsupported type " + Printable(entry_.dtype, 100)});
      return;
    }
    StridedLayout layout{
        .dtype = known->second, .shape = std::move(*entry_.shape), .offset_bytes = data_offset_ + begin};
    if (end < begin || end - begin != SpanBytes(layout, source_.name())) {
      Reject(Format("has bytes {} to {}, which do not fit shape {}", begin, end, ShapeText(layout.shape)));
    }
    header_.tensors.emplace_back(entry_.key, std::move(layout));
  }

  [[noreturn]] void Reject(std::string_view what) const {
    FailDamaged(source_, Format("entry \"{}\" of the header {}", Printable(entry_.key, 100), what));
  }

  const ByteSource& source_;
  uint64_t data_offset_;
  size_t depth_ = 0;
  Entry entry_;
  std::string field_;
  std::pmr::monotonic_buffer_resource key_memory_;  // Freeing many thousand keys one by one is slow.
  std::pmr::unordered_set<std::pmr::string> keys_{&key_memory_};
  Header header_;
};

Header ReadHeader(const ByteSource& source) {
  uint64_t header_bytes = 0;
  source.Read(0, sizeof(header_bytes), &header_bytes);
  source.Require(sizeof(header_bytes), header_bytes);
  HeaderReader reader(source, sizeof(header_bytes) + header_bytes);
  if (const auto fault = ParseJson(source, sizeof(header_bytes), header_bytes, reader)) {
    FailDamaged(source, "its safetensors header cannot be read: " + fault->what);
  }
  return reader.TakeHeader();
}

// The package's save_model stores tied weights once, and maps each name that it dropped to the one that it kept.
void AddTiedNames(const Header& header, TensorFile& file) {
  if (header.metadata.empty()) return;
  std::unordered_map<std::string_view, size_t> by_key;
  for (const auto& [key, layout] : header.tensors) by_key.emplace(key, by_key.size());
  for (const auto& [dropped, kept] : header.metadata) {
    const auto found = by_key.find(kept);
    if (found == by_key.end() || by_key.contains(dropped) || !Contains(dropped, ".")) continue;
    file.tensors[found->second].storage = kept;
    file.tensors.push_back({.key = dropped, .tensor = file.tensors[found->second].tensor, .storage = kept});
  }
}

std::string HeaderBytes(const std::vector<const NamedTensor*>& tensors, const Path& path) {
  std::unordered_set<std::string> keys = {JsonString(kSafetensorsMetadataKey)};
  std::string json = "{";
  uint64_t offset = 0;
  for (const NamedTensor* named : tensors) {
    const Tensor& tensor = *named->tensor;
    const auto dtype = SafetensorsName(tensor.dtype());
    if (!dtype) {
      Fail("{}: safetensors has no {}, the dtype of \"{}\"; write .npy instead", path.native(), Name(tensor.dtype()),
           Printable(named->key, 100));
    }
    const std::string key = JsonString(named->key);
    if (!keys.insert(key).second) {
      Fail("{}: the key \"{}\" is reserved or used twice; rename the tensor, or write .npy instead", path.native(),
           Printable(named->key, 100));
    }
    json += Format("{}{}:{}", json.size() > 1 ? "," : "", key,
                   SafetensorsEntry(*dtype, tensor.shape(), offset, tensor.size_bytes()));
    offset += tensor.size_bytes();
  }
  json += '}';
  return SafetensorsHeader(json, (json.size() + 7) / 8 * 8);
}

}  // namespace

std::optional<std::string_view> SafetensorsName(DType dtype) {
  const auto* known = std::ranges::find(kNames, dtype, &NamedDType::second);
  return known == std::end(kNames) ? std::nullopt : std::optional(known->first);
}

std::string SafetensorsEntry(std::string_view dtype, const Shape& shape, uint64_t offset_bytes, uint64_t size_bytes) {
  return Format(R"({{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", dtype, ShapeText(shape), offset_bytes,
                offset_bytes + size_bytes);
}

std::string SafetensorsHeader(std::string json, uint64_t size_bytes) {
  json.resize(size_bytes, ' ');
  return std::string(reinterpret_cast<const char*>(&size_bytes), sizeof(size_bytes)) + json;
}

TensorFile ReadSafetensors(const std::shared_ptr<const ByteSource>& source, Depth depth) {
  Header header = ReadHeader(*source);
  TensorFile file{.skipped = std::move(header.skipped), .keeps_order = false};
  file.tensors.reserve(header.tensors.size());
  for (auto& [key, layout] : header.tensors)
    file.tensors.push_back({key, MakeStridedTensor(source, std::move(layout))});
  if (depth == Depth::kEverything) AddTiedNames(header, file);
  file.SkipRest(After(WholeOf(source), std::min(header.end_offset, source->size_bytes())));
  return file;
}

std::unordered_map<std::string, StridedLayout> ReadSafetensorsLayouts(const ByteSource& source) {
  Header header = ReadHeader(source);
  return {std::move_iterator(header.tensors.begin()), std::move_iterator(header.tensors.end()), header.tensors.size()};
}

void WriteSafetensors(const std::vector<NamedTensor>& tensors, const Path& path) {
  // The format allows no gaps, so only putting wide elements first keeps every tensor aligned.
  std::vector<const NamedTensor*> ordered;
  ordered.reserve(tensors.size());
  for (const NamedTensor& named : tensors) ordered.push_back(&named);
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedTensor* named) { return SizeOf(named->tensor->dtype()); });
  const std::string header = HeaderBytes(ordered, path);
  OutputFile out(path);
  out.Write(header);
  for (const NamedTensor* named : ordered) WriteElements(*named->tensor, out);
  out.Commit();
}

}  // namespace opdiff
