#pragma once

#include <map>
#include <optional>

#include "formats/pickle_bytes.h"
#include "formats/pickled_item.h"
#include "formats/torch_storage.h"

namespace opdiff {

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
  // Sparse tensors are held in memory once they are read, and any number of them may share their parts.
  uint64_t sparse_numbers_left_;
  // By where their bytes start, since any number of tensors may share one.
  std::map<std::pair<const ByteSource*, uint64_t>, Storage> embedded_;
};

}  // namespace opdiff
