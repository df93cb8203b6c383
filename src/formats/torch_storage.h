#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "formats/pickle.h"

namespace opdiff {

// What the persistent id ("storage", class, key, location, count) says.
struct StorageId {
  std::string_view key;
  std::string_view class_name;
  std::optional<DType> dtype;        // Nothing for an unknown class; uint8 for an untyped storage.
  std::string_view quantized_dtype;  // Such as "qint8", where `dtype` is that of quantized codes.
};

// Nothing unless `value` is the persistent id of a storage.
std::optional<StorageId> ParseStorageId(const PickleValue& value);

// The storages of a .pt file.
struct Storages {
  std::function<ByteRange(std::string_view key)> open;  // Throws if there is no such key.
  uint64_t file_bytes = 0;
  bool big_endian = false;
};

[[noreturn]] void FailMissingStorage(const ByteSource& source, std::string_view key);

// Such as "FloatStorage". Newer dtypes have no class of their own.
std::optional<std::string_view> StorageClassName(DType dtype);

}  // namespace opdiff
