#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace opdiff {

// How a tensor is best read.
enum class Access : uint8_t {
  kRandom,      // Any block is cheap.
  kScattered,   // Neighbours lie far apart in storage, so large blocks are cheaper.
  kSequential,  // Blocks are cheap only in order.
};

// Tensors with one place, dtype and shape have the same elements.
struct StoredPlace {
  std::string_view store;  // It is a file's path or a hash of the elements, and lasts as long as the tensor.
  uint64_t offset_bytes;
};

// A lazy tensor: it holds no elements, and yields any range of them on demand. A layout or a view is a subclass.
class Tensor {
 public:
  // The shape must be valid: see CountElements.
  Tensor(DType dtype, Shape shape)
      : dtype_(dtype), shape_(std::move(shape)), elements_(CountElements(shape_).value()) {}
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  virtual ~Tensor() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  uint64_t elements() const { return elements_; }
  uint64_t size_bytes() const { return elements_ * SizeOf(dtype_); }
  virtual Access access() const { return Access::kRandom; }
  // All the elements as Read would give them, if they lie so in memory and are aligned. Else null.
  virtual const std::byte* resident() const { return nullptr; }
  // It is empty for a view, and for a tensor in memory.
  virtual std::optional<StoredPlace> place() const { return std::nullopt; }

  // Writes elements [first, first + count), in C order of shape() and little-endian, to `out`. The range must lie in
  // the tensor. Thread-safe. Throws Error if the storage fails.
  virtual void Read(uint64_t first, size_t count, std::byte* out) const = 0;

 private:
  DType dtype_;
  Shape shape_;
  uint64_t elements_;
};

using TensorPtr = std::shared_ptr<const Tensor>;

}  // namespace opdiff
