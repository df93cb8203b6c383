#include "formats/torch_legacy.h"

#include "base/fail.h"
#include "base/text.h"
#include "formats/byte_cursor.h"
#include "formats/torch_storage.h"

namespace opdiff {
namespace {

ByteRange SkipPickle(const ByteRange& range) { return Pickle(range).Rest(); }

}  // namespace

bool IsLegacyMagic(const Pickle& pickle) {
  return pickle.root().Is(PickleKind::kBigInteger, "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

LegacyTorchFile::LegacyTorchFile(const ByteRange& after_magic) : object_(SkipPickle(SkipPickle(after_magic))) {
  const ByteSource& source = *after_magic.source;
  std::map<std::string_view, StorageId> ids;
  for (const PickleValue* value : object_.persistent_ids()) {
    if (const auto id = ParseStorageId(*value)) ids.emplace(id->key, *id);
  }

  const Pickle keys(object_.Rest());
  const ByteRange data = keys.Rest();
  ByteCursor cursor(data);
  for (const PickleValue* key : keys.root().items) {
    const auto found = ids.find(key->text);
    if (found == ids.end()) FailDamaged(source, Format("no tensor uses the storage at byte {}", cursor.offset()));
    const StorageId& id = found->second;
    // Without the size of its elements, the storages after this one cannot be found either.
    if (!id.dtype) {
      Fail("{}: holds a storage of the unknown class {}; save it in PyTorch's zip format", source.name(),
           Printable(id.class_name, 100));
    }
    const uint64_t size_bytes = CheckedMulAdd(cursor.Little(8), SizeOf(*id.dtype), 0).value_or(UINT64_MAX);
    storages_[id.key] = {data.source, cursor.offset(), size_bytes};
    cursor.Skip(size_bytes);
  }
  rest_ = After(data, cursor.offset() - data.offset_bytes);
}

ByteRange LegacyTorchFile::Storage(std::string_view key) const {
  const auto found = storages_.find(key);
  if (found == storages_.end()) FailMissingStorage(*object_.range().source, key);
  return found->second;
}

}  // namespace opdiff
