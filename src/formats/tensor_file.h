#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "tensor/tensor.h"

namespace opdiff {

struct NamedTensor {
  std::string key;  // Dict keys and list indices joined by dots; empty for a bare tensor.
  TensorPtr tensor;
  std::string stored_dtype;  // Set where the tensor is decoded from something else, such as "qint8".
};

// Something that may hold data but was not read.
struct SkippedItem {
  std::string key;
  std::string reason;   // Such as "an object of class argparse.Namespace".
  bool is_data = true;  // A tensor or an array, as against any other object.
};

// What a .pt, .npy, .npz or safetensors file holds, in the file's order. No element has been read yet.
struct TensorFile {
  std::vector<NamedTensor> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::string> notes;  // Assumptions that the user should know of.
};

// Whether the first bytes are those of a tensor file (or of a Git LFS pointer to one). It may still be damaged.
bool LooksLikeTensorFile(const ByteSource& source);

// Goes by content, not by name. Throws Error, naming the source, if it is damaged, unknown or holds no tensor.
TensorFile ReadTensorFile(const std::shared_ptr<const ByteSource>& source);
TensorFile ReadTensorFile(const Path& path);

}  // namespace opdiff
