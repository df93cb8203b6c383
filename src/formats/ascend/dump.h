#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "tensor/layout.h"

// The file that an Ascend device writes for one execution of one operator.
namespace opdiff::ascend {

// Where some bytes lie in the file, as its header claims.
struct Payload {
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
};

// It holds no descriptor and no elements.
struct DumpTensor {
  std::string name;            // For messages: "FILE: output 0".
  std::string dtype_name;      // The header's: "float16", "uint1", "undefined", "int4", "dtype 77".
  std::optional<DType> dtype;  // Open() gives this type, such as uint8 for uint1. It is unset if we cannot decode it.
  Layout layout = Layout::kNd;
  uint32_t groups = 0;
  Shape shape;           // As stored.
  Shape original_shape;  // The logical shape; empty if the header gives none.
  uint64_t address = 0;
  Payload payload;
  bool is_null = false;   // Its address is null, so the device wrote no bytes for it. It has a `problem`.
  bool is_slice = false;  // Only the first part of a tensor that an operator read in slices.
  std::string problem;    // A whole message, if it cannot be opened.
  std::function<TensorPtr(bool keep_open)> open;  // Without `keep_open`, each read opens the file anew.

  // As stored, with its padding. Throws Error: `problem`, or what has befallen the file since.
  TensorPtr Open() const;
};

enum class DumpVariant : uint8_t { kVersion2, kVersion1, kNano, kNpy };

struct DumpAttribute {
  std::string name;
  std::string value;
};

struct Dump {
  std::string path;
  uint64_t file_bytes = 0;
  DumpVariant variant = DumpVariant::kVersion2;
  std::string op_name;  // The graph's own name, which a file's name cannot always spell. May be empty.
  std::vector<DumpTensor> inputs;
  std::vector<DumpTensor> outputs;
  std::vector<Payload> buffers;
  std::vector<Payload> workspaces;
  std::vector<DumpAttribute> attributes;
};

// Reads the header alone, of any variant but .npy. Throws Error if that is cut or damaged. A tensor that is cut, or of
// a dtype that we cannot decode, spoils only itself: see DumpTensor::problem.
Dump ReadDump(const Path& path);

// Whether the content is a dump's header with at least one tensor.
bool LooksLikeDump(const Path& path);

// Gives a tensor of that file another stored shape, and judges anew whether its payload holds as much.
void SetStoredShape(const Dump& dump, DumpTensor& tensor, Shape shape);

}  // namespace opdiff::ascend
