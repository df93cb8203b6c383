#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "formats/byte_range.h"
#include "formats/tensors/tensor_file.h"
#include "formats/zip/zip.h"
#include "tensor/dtype.h"
#include "tensor/tensor.h"

namespace opdiff {

// The dtype of a NumPy type code without its byte order, such as "f4". Nothing if it is no number, or is ambiguous.
std::optional<DType> ParseNumpyCode(std::string_view code);

// Describes a code that ParseNumpyCode declines, as in "an array of strings (dtype U2)".
std::string DescribeNumpyArray(std::string_view code);

// Nothing if NumPy itself lacks the dtype.
std::optional<std::string_view> NumpyCode(DType dtype);

// A .npy file is this, two version bytes, the header's length (u16 in version 1, else u32), the header and the data.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::optional<StridedLayout> layout;  // Nothing if the array holds no numbers.
  std::string content;                  // What it then holds.
  bool holds_objects = false;           // A pickle follows the header.
  uint64_t size_bytes = 0;              // The data starts after so many bytes.
};

NpyHeader ReadNpyHeader(const ByteRange& npy);

// Adds the array to `file`, as a tensor or as skipped; or, for an array of objects such as a dict, what those hold.
void AddNpyArray(const ByteRange& npy, NpyHeader header, std::string key, Depth depth, TensorFile& file);

// Each member KEY.npy is an array. Other files are skipped.
TensorFile ReadNpz(const ZipArchive& archive, Depth depth);

// Writes the tensor in C order, block by block. Returns the dtype written: those that NumPy lacks widen exactly to
// float32 or complex64.
DType WriteNpy(const Tensor& tensor, const Path& path);

}  // namespace opdiff
