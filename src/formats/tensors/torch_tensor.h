#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>

#include "formats/tensors/dtensor.h"
#include "formats/tensors/pickle.h"
#include "formats/tensors/pickled_arrays.h"

namespace opdiff {

// What the persistent id ("storage", class, key, location, count) says.
struct StorageId {
  std::string_view key;
  std::string_view class_name;
  std::optional<DType> dtype;        // Nothing for an unknown class; uint8 for an untyped storage.
  std::string_view quantized_dtype;  // Such as "qint8", where `dtype` is that of quantized codes.
};

// The storages of a .pt file.
struct Storages {
  std::function<ByteRange(std::string_view key)> open;  // Throws if there is no such key.
  uint64_t file_bytes = 0;
  bool big_endian = false;
};

[[noreturn]] void FailMissingStorage(const ByteSource& source, std::string_view key);

// Such as "FloatStorage". Newer dtypes have no class of their own.
std::optional<std::string_view> StorageClassName(DType dtype);

// Whether this is the first pickle of a .pt file in the format before PyTorch 1.6.
bool IsLegacyMagic(const Pickle& pickle);

// That format is five pickles: the magic number, a version, facts about the machine, the saved object and a list of
// storage keys. Each of those storages follows, as a 64-bit count of elements and the elements.
class LegacyTorchFile {
 public:
  // `after_magic` starts at the second pickle.
  explicit LegacyTorchFile(const ByteRange& after_magic);

  const Pickle& object() const { return object_; }
  // What follows the last storage.
  const ByteRange& rest() const { return rest_; }
  // Throws if there is no such key.
  ByteRange Storage(std::string_view key) const;

 private:
  Pickle object_;
  ByteRange rest_;
  std::map<std::string_view, ByteRange> storages_;
};

// A text that is equal for the tensors and arrays of one pickle that start at one element and have the same strides.
std::string StorageOf(const PickleValue& call);

// Makes lazy tensors from the calls by which PyTorch would rebuild them.
class TensorRebuilder {
 public:
  // All three must outlive it.
  TensorRebuilder(const Pickle& pickle, const Storages& storages, PickleBytes& bytes);

  // Nothing unless `call` makes a tensor. Throws if its arguments are wrong.
  std::optional<PickledItem> Rebuild(const PickleValue& call);

 private:
  struct Storage {
    ByteRange bytes;
    std::optional<DType> dtype;
    std::string_view quantized_dtype;
    bool big_endian = false;
  };

  // Elements in a storage.
  struct View {
    Storage storage;
    StridedLayout layout;
  };

  Storage OpenStorage(const PickleValue& value);
  Storage OpenEmbeddedStorage(const PickleValue& call);
  // From the arguments (storage, offset, size, stride, ...). Nothing if the dtype is unknown.
  std::optional<View> ReadView(const PickleValue& arguments, const PickleValue* dtype_name);
  // A plain tensor that is a part of a quantized or sparse one.
  View ReadPart(const PickleValue& call);
  TensorPtr SparsePart(const PickleValue& call);
  TensorPtr Broadcast(const PickleValue& parameter, const Shape& shape, const PickleValue& axis);

  PickledItem Strided(const PickleValue& arguments, const PickleValue* dtype_name, const PickleValue& metadata);
  PickledItem Quantized(const PickleValue& arguments);
  PickledItem Sparse(const PickleValue& arguments);

  [[noreturn]] void Reject(std::string_view what) const;

  const ByteSource& source_;
  const Storages& storages_;
  PickleBytes& bytes_;
  ShareReader shares_;
  // Sparse tensors are held in memory once they are read, and any number of them may share their parts.
  uint64_t sparse_numbers_left_;
  // Any number of tensors may share an embedded storage, so each is kept under the place where its bytes start.
  std::map<std::pair<const ByteSource*, uint64_t>, Storage> embedded_;
};

}  // namespace opdiff
