#pragma once

#include <string>
#include <vector>

#include "tensor/decode.h"
#include "tensor/strided.h"

namespace opdiff {

// From its bytes in C order.
inline TensorPtr MakeMemoryTensor(DType dtype, Shape shape, std::string bytes) {
  return MakeStridedTensor(std::make_shared<MemorySource>("memory", std::move(bytes)), {dtype, std::move(shape)});
}

template <typename T>
std::string RawBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string StoredBytes(const Tensor& tensor, uint64_t first, size_t count) {
  std::string bytes(count * SizeOf(tensor.dtype()), '\0');
  tensor.Read(first, count, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

inline std::string StoredBytes(const Tensor& tensor) { return StoredBytes(tensor, 0, tensor.elements()); }

inline std::vector<double> AllNumbers(const Tensor& tensor) {
  return ReadNumbers<double>(tensor, 0, tensor.elements());
}

}  // namespace opdiff
