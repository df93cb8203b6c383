#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/byte_range.h"
#include "formats/tensor_file.h"

namespace opdiff {

// A .npy file is this, two version bytes, the header's length (u16 in version 1, else u32), the header and the data.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::optional<StridedLayout> layout;  // Nothing if the array holds no numbers.
  std::string content;                  // What it then holds.
};

NpyHeader ReadNpyHeader(const ByteRange& npy);

// Adds the array to `file`, as a tensor or as skipped.
void AddNpyArray(const ByteRange& npy, NpyHeader header, std::string key, TensorFile& file);

}  // namespace opdiff
