#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "formats/byte_range.h"

namespace opdiff {

// ONNX numbers its element types. Those of under a byte are packed, lowest bits first, and read as a wider DType.
struct OnnxType {
  int32_t number = 0;

  static std::optional<OnnxType> Of(DType dtype);
  // Nothing for strings, and for types that are newer than we are.
  std::optional<DType> dtype() const;
  int bits() const;
  bool packed() const { return bits() < 8; }
};

// An initializer, or the value of a Constant node.
struct OnnxWeight {
  std::string name;
  OnnxType type;
  Shape shape;
  ByteRange message;              // The TensorProto.
  std::optional<ByteRange> data;  // Its elements as they lie in memory, unless they are spelt as varints or one by one.
  // The SparseTensorProto, of which the rest describes the stored values alone.
  std::optional<ByteRange> sparse;

  uint64_t elements() const { return CountElements(shape).value_or(0); }
};

// The files that hold a model's external data, each opened once.
class OnnxDataFiles {
 public:
  explicit OnnxDataFiles(Path model) : model_(std::move(model)) {}

  // Throws Error if `location` leads out of the model's folder, or to no file.
  std::shared_ptr<const ByteSource> Open(const std::string& location);

 private:
  Path model_;
  std::map<std::string, std::shared_ptr<const ByteSource>> opened_;
};

// Reads no element. Throws Error if the data does not fit the shape.
OnnxWeight ReadOnnxWeight(const ByteRange& message, OnnxDataFiles& files);

// The weight's elements as they lie in memory. Those that are spelt as varints are decoded now.
ByteRange StoredBytes(const OnnxWeight& weight);

// A lazy tensor over stored bytes. Throws Error if the type has no DType, or the bytes are too few.
TensorPtr OpenOnnxTensor(OnnxType type, const Shape& shape, const ByteRange& bytes);
TensorPtr OpenWeight(const OnnxWeight& weight);

}  // namespace opdiff
