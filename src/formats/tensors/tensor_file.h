#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/metadata.h"
#include "base/output_file.h"
#include "formats/byte_range.h"
#include "tensor/quantized.h"

namespace opdiff {

// How much of a pickle is read. Listing and converting want its tensors; comparing must leave nothing out.
enum class Depth : uint8_t { kTensors, kEverything };

// What a value that stands in a tensor's place was in Python. Only Depth::kEverything gives any but the first.
enum class Sort : uint8_t {
  kTensor,
  kNumbers,  // A number, or lists of them. It has a tensor too.
  kString,
  kOther,  // Such as None.
};

struct NamedTensor {
  std::string key;           // Dict keys and list indices joined by dots; empty for a bare tensor.
  TensorPtr tensor;          // Null for a value that has only a `text`.
  std::string stored_dtype;  // Set where the tensor is decoded from something else, such as "qint8".
  std::string storage;       // If it is not empty, the file's tensors of one shape that share it are one tensor.
  std::string text;          // A string itself, or how Python would print another value.
  Sort sort = Sort::kTensor;
  bool optional = false;   // Only some forms of one model have it.
  QuantizedPtr quantized;  // If the tensor is decoded from this.

  static NamedTensor Decoded(std::string key, const QuantizedPtr& quantized);
};

// Something that may hold data but was not read.
struct SkippedItem {
  std::string key;
  std::string reason;   // Such as "an object of class argparse.Namespace".
  bool is_data = true;  // A tensor or an array, as against any other object.
};

// What a file of tensors holds, in the file's order. No element has been read yet.
struct TensorFile {
  std::vector<NamedTensor> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::string> notes;  // Assumptions that the user should know of.
  Metadata metadata;               // Of a GGUF file.
  bool keeps_order = true;         // Its writer stores the tensors in the order in which it was given them.

  // Notes bytes after the end of what was read, as saving twice to one open file leaves them. Padding is no data.
  void SkipRest(const ByteRange& rest);
};

// Whether the first bytes are those of a tensor file (or of a Git LFS pointer to one). It may still be damaged.
bool LooksLikeTensorFile(const ByteSource& source);

// Goes by content, not by name. Throws Error, naming the source, if it is damaged, unknown or holds no tensor.
TensorFile ReadTensorFile(const std::shared_ptr<const ByteSource>& source, Depth depth = Depth::kTensors);
TensorFile ReadTensorFile(const Path& path);

// Appends the elements in C order, little-endian, holding one block at a time.
void WriteElements(const Tensor& tensor, OutputFile& out);
void WriteElements(const Tensor& tensor, const std::function<void(std::string_view)>& write);

// Writes a file of just the elements.
void WriteRaw(const Tensor& tensor, const Path& path);

}  // namespace opdiff
