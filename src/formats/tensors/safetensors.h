#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "formats/tensors/tensor_file.h"
#include "tensor/strided.h"

namespace opdiff {

// A safetensors file is a u64 length, a JSON header of that length, and the data. The header maps each key to
// {"dtype", "shape", "data_offsets"}, with offsets counted from its own end. This one key is not a tensor:
inline constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

TensorFile ReadSafetensors(const std::shared_ptr<const ByteSource>& source, Depth depth);

// Where the header puts each tensor of a type that we know. The file may end before that.
std::unordered_map<std::string, StridedLayout> ReadSafetensorsLayouts(const ByteSource& source);

// Nothing if the format lacks the dtype.
std::optional<std::string_view> SafetensorsName(DType dtype);
// What the header says of one tensor.
std::string SafetensorsEntry(std::string_view dtype, const Shape& shape, uint64_t offset_bytes, uint64_t size_bytes);
// The length, and `json` padded to that length.
std::string SafetensorsHeader(std::string json, uint64_t size_bytes);

// Writes the tensors under their keys, block by block. Throws Error, leaving no file, if a key repeats or the format
// lacks a dtype (complex32, complex128).
void WriteSafetensors(const std::vector<NamedTensor>& tensors, const Path& path);

}  // namespace opdiff
