#include "formats/tensors/distributed_checkpoint.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/foreign_formats.h"
#include "formats/tensors/chunks.h"
#include "formats/tensors/rank_files.h"
#include "formats/tensors/safetensors.h"
#include "formats/tensors/torch_file.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

// A range as a source of its own, since the offsets in a zip or safetensors file count from its start.
class EmbeddedFile final : public ByteSource {
 public:
  explicit EmbeddedFile(ByteRange range)
      : range_(std::move(range)),
        name_(Format("{}, the item at byte {}", range_.source->name(), range_.offset_bytes)) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return range_.size_bytes; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    range_.source->Read(range_.offset_bytes + offset, count, out);
  }

  ByteRange range_;
  std::string name_;
};

// A chunk of a tensor, or another object.
struct Item {
  size_t entry = 0;
  int64_t rank = 0;  // Of the metadata that lists it.
  Shape offsets;
  Shape sizes;
  std::string file;
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
  TensorFile content;
  std::string failure;
};

// A key of the state dict.
struct Entry {
  std::string key;
  bool is_tensor = false;
  std::string dtype_name;
  Shape shape;
  std::vector<size_t> items;
};

struct Catalogue {
  std::vector<Entry> entries;
  std::vector<Item> items;
  std::map<std::string, size_t, std::less<>> entry_by_key;
};

class MetadataReader {
 public:
  MetadataReader(const std::shared_ptr<const ByteSource>& source, int64_t rank, Catalogue& catalogue)
      : source_(*source), pickle_(WholeOf(source)), rank_(rank), catalogue_(catalogue) {}

  void Read() {
    const PickleValue& entries = pickle_.root().Member("state_dict_metadata");
    const PickleValue& storage = pickle_.root().Member("storage_data");
    if (entries.kind != Kind::kDict || storage.kind != Kind::kDict) Reject("it lists no tensors and their files");
    for (size_t i = 0; i < storage.items.size(); i += 2) {
      const std::string_view key = KeyOf(storage[i].Member("fqn"));
      places_[{key, AsIntegers(storage[i].Member("offset")).value_or(Shape())}] = &storage[i + 1];
    }
    for (size_t i = 0; i < entries.items.size(); i += 2) AddEntry(KeyOf(entries[i]), entries[i + 1]);
  }

 private:
  [[noreturn]] void Reject(std::string_view what) const { FailDamaged(source_, what); }

  std::string_view KeyOf(const PickleValue& key) const {
    if (key.kind != Kind::kString || key.text.size() != key.size_bytes) Reject("a key is no text, or is too long");
    return key.text;
  }

  Shape ShapeOf(const PickleValue& value, std::string_view key) const {
    std::optional<Shape> shape = AsIntegers(value);
    if (!shape || !CountElements(*shape)) Reject(Format("{} has an impossible shape", Excerpt(key)));
    return std::move(*shape);
  }

  void AddEntry(std::string_view key, const PickleValue& value) {
    Entry entry{.key = std::string(key), .is_tensor = !value.text.ends_with(".BytesStorageMetadata")};
    Charge(key.size());
    if (entry.is_tensor) {
      // The properties are pickled as a tuple, or as any dataclass is.
      const PickleValue& properties = value.Member("properties");
      const PickleValue& named = properties.Member("dtype");
      entry.dtype_name = Excerpt((named.kind == Kind::kGlobal ? named : properties.state_item(0)).text);
      entry.shape = ShapeOf(value.Member("size"), key);
    }
    const auto [place, is_new] = catalogue_.entry_by_key.try_emplace(entry.key, catalogue_.entries.size());
    if (is_new) catalogue_.entries.push_back(entry);
    const Entry& known = catalogue_.entries[place->second];
    if (known.is_tensor != entry.is_tensor || known.dtype_name != entry.dtype_name || known.shape != entry.shape) {
      Fail("{}: gives {} another type or shape than other ranks do; keep only the files of one save", source_.name(),
           Excerpt(key));
    }
    if (!entry.is_tensor) return AddItem(key, {.entry = place->second});
    for (const PickleValue* chunk : value.Member("chunks").items) {
      const std::optional<Shape> offsets = AsIntegers(chunk->Member("offsets"));
      if (!offsets) Reject(Format("a chunk of {} has no offsets", Excerpt(key)));
      Item item{.entry = place->second, .offsets = *offsets, .sizes = ShapeOf(chunk->Member("sizes"), key)};
      Charge(sizeof(Item));
      // The empty chunk of a rank beyond the last row may have been left out, or share its offsets with another.
      if (CountElements(item.sizes) != 0) AddItem(key, std::move(item));
    }
  }

  void AddItem(std::string_view key, Item item) {
    const auto place = places_.find({key, item.offsets});
    if (place == places_.end()) Reject(Format("no file is named for {} at {}", Excerpt(key), ShapeText(item.offsets)));
    const PickleValue& info = *place->second;
    if (const PickleValue& transforms = info.Member("transform_descriptors"); !transforms.items.empty()) {
      Fail(
          "{}: is of a distributed checkpoint that was saved with the extension {}, which opdiff does not read; save "
          "it without extensions, or convert it with dcp_to_torch_save",
          source_.name(), Excerpt(transforms[0].text));
    }
    item.rank = rank_;
    item.file = info.Member("relative_path").text;
    item.offset_bytes = static_cast<uint64_t>(info.Member("offset").integer);
    item.size_bytes = static_cast<uint64_t>(info.Member("length").integer);
    if (!StaysInFolder(item.file)) Reject(Format("the file of {} is not in this folder", Excerpt(key)));
    Charge(item.file.size() + 2 * sizeof(int64_t) * item.sizes.size());
    catalogue_.entries[item.entry].items.push_back(catalogue_.items.size());
    catalogue_.items.push_back(std::move(item));
  }

  // Any number of keys may share one list of chunks.
  void Charge(uint64_t size_bytes) {
    used_bytes_ += size_bytes;
    if (used_bytes_ > kMaxRepeatedBytes.Of(source_.size_bytes())) Reject("its chunks repeat each other too often");
  }

  const ByteSource& source_;
  Pickle pickle_;
  int64_t rank_;
  Catalogue& catalogue_;
  std::map<std::pair<std::string_view, Shape>, const PickleValue*> places_;
  uint64_t used_bytes_ = 0;
};

// Reads the items of one .distcp file.
class DataFile {
 public:
  DataFile(const ByteRange& whole, Depth depth) : whole_(whole), depth_(depth), unclaimed_bytes_(whole.size_bytes) {}

  void Read(const Entry& entry, Item& item) {
    const ByteSource& source = *whole_.source;
    source.Require(item.offset_bytes, item.size_bytes);
    // Items that share their bytes would let a small file cost as much as a huge one.
    if (item.size_bytes > unclaimed_bytes_) FailDamaged(source, "its metadata claims more items than it can hold");
    unclaimed_bytes_ -= item.size_bytes;
    const ByteRange rest = After(whole_, item.offset_bytes);
    const std::string start = source.ReadString(rest.offset_bytes, std::min<uint64_t>(rest.size_bytes, 9));
    if (start.size() == 9 && start[8] == '{' && entry.is_tensor) {
      item.content.tensors.push_back({.tensor = FromSafetensors(rest, entry.key)});
    } else {
      const auto file = std::make_shared<EmbeddedFile>(ByteRange{rest.source, rest.offset_bytes, item.size_bytes});
      std::optional<TensorFile> saved;
      if (start.starts_with("PK")) saved = ReadTorchZip(ZipArchive(file), entry.is_tensor ? Depth::kTensors : depth_);
      if (!saved) FailDamaged(*file, "no torch.save starts there");
      item.content = std::move(*saved);
    }
    if (entry.is_tensor) ShapeChunk(entry, item);
  }

 private:
  TensorPtr FromSafetensors(const ByteRange& range, const std::string& key) {
    if (!safetensors_) {
      safetensors_ = std::make_shared<EmbeddedFile>(range);
      layouts_ = ReadSafetensorsLayouts(*safetensors_);
    }
    // It has room for one chunk of each tensor, so a second has overwritten the first.
    auto layout = layouts_.extract(key);
    if (!layout) FailDamaged(*safetensors_, Format("it lacks a chunk of {}", Excerpt(key)));
    return MakeStridedTensor(safetensors_, std::move(layout.mapped()));
  }

  // Megatron stacks its layers along a first axis, which a saved chunk need not have.
  void ShapeChunk(const Entry& entry, Item& item) const {
    std::vector<NamedTensor>& tensors = item.content.tensors;
    if (tensors.size() != 1 || !SameSqueezed(tensors[0].tensor->shape(), item.sizes)) {
      Fail("{}: has no chunk of {} with shape {} at byte {}, as its metadata says; keep only the files of one save",
           whole_.source->name(), Excerpt(entry.key), ShapeText(item.sizes), item.offset_bytes);
    }
    if (tensors[0].tensor->elements() > kMaxElementsPerByte * item.size_bytes)
      FailDamaged(*whole_.source, Format("the chunk at byte {} is too small for its shape", item.offset_bytes));
    tensors[0].tensor = Reshaped(tensors[0].tensor, item.sizes);
  }

  static constexpr uint64_t kMaxElementsPerByte = kMaxFileElements.per_byte;

  const ByteRange& whole_;
  Depth depth_;
  uint64_t unclaimed_bytes_;
  std::shared_ptr<const ByteSource> safetensors_;
  std::unordered_map<std::string, StridedLayout> layouts_;
};

void ReadItems(const DistributedCheckpoint& checkpoint, Depth depth, WorkerPool& pool, Catalogue& catalogue) {
  std::map<std::string_view, std::vector<Item*>> by_name;
  for (Item& item : catalogue.items) by_name[item.file].push_back(&item);
  std::vector<std::vector<Item*>> files;
  files.reserve(by_name.size());
  for (auto& [name, items] : by_name) files.push_back(std::move(items));
  pool.ForEachReading(files.size(), [&](size_t index) {
    const auto read = [&](const ByteRange& whole) {
      DataFile file(whole, depth);
      for (Item* item : files[index]) {
        try {
          file.Read(catalogue.entries[item->entry], *item);
        } catch (const Error& error) {
          item->failure = error.what();
        }
      }
    };
    try {
      checkpoint.open(files[index][0]->file, read);
    } catch (const Error& error) {
      for (Item* item : files[index]) item->failure = error.what();
    }
  });
}

void AddTensor(const std::string& origin, const Entry& entry, std::vector<Item>& items, TensorFile& file) {
  const std::optional<DType> dtype = ParseDType(entry.dtype_name);
  if (!dtype) return file.skipped.push_back({entry.key, "a tensor of the unsupported type " + entry.dtype_name});
  std::vector<Chunk> chunks;
  for (const size_t index : entry.items) {
    Item& item = items[index];
    if (!item.failure.empty())
      return file.tensors.push_back({entry.key, LostTensor(*dtype, entry.shape, item.failure)});
    chunks.push_back({item.offsets, item.content.tensors[0].tensor, Printable(item.file, 100)});
  }
  const std::string name = Format("{}: {}", origin, Printable(entry.key, 100));
  file.tensors.push_back({entry.key, JoinChunks(name, *dtype, entry.shape, chunks)});
}

// Without collectives, each rank has saved the object.
void AddObject(const std::string& origin, const Entry& entry, std::vector<Item>& items, TensorFile& file) {
  const auto inside = [&](const std::string& key) { return key.empty() ? entry.key : entry.key + "." + key; };
  std::vector<RankFile> copies;
  for (const size_t index : entry.items) {
    Item& item = items[index];
    if (!item.failure.empty()) return file.skipped.push_back({entry.key, item.failure});
    uint64_t allowance = kMaxFileElements.per_byte * item.size_bytes;
    for (NamedTensor& value : item.content.tensors) {
      const uint64_t elements = value.tensor ? value.tensor->elements() : 0;
      if (elements > allowance) return file.skipped.push_back({entry.key, "a view with too many elements"});
      allowance -= elements;
      value.key = inside(value.key);
      value.storage.clear();
    }
    for (SkippedItem& skipped : item.content.skipped) skipped.key = inside(skipped.key);
    copies.push_back({item.rank, Printable(item.file, 100), std::move(item.content)});
  }
  TensorFile joined = JoinRankFiles(origin, copies);
  std::ranges::move(joined.tensors, std::back_inserter(file.tensors));
  std::ranges::move(joined.skipped, std::back_inserter(file.skipped));
}

}  // namespace

TensorFile ReadDistributedCheckpoint(const DistributedCheckpoint& checkpoint, Depth depth, WorkerPool& pool) {
  Catalogue catalogue;
  for (size_t rank = 0; rank < checkpoint.metadata.size(); ++rank) {
    const std::shared_ptr<const ByteSource>& source = checkpoint.metadata[rank];
    if (source->FirstBytes(1) != "\x80") {
      RefuseIfForeign(*source);
      FailDamaged(*source, "does not start as a distributed checkpoint's metadata does");
    }
    MetadataReader(source, static_cast<int64_t>(rank), catalogue).Read();
  }
  ReadItems(checkpoint, depth, pool, catalogue);
  TensorFile file{.keeps_order = false};
  for (const Entry& entry : catalogue.entries)
    (entry.is_tensor ? AddTensor : AddObject)(checkpoint.origin, entry, catalogue.items, file);
  return file;
}

}  // namespace opdiff
