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
  bool holds_objects = false;           // A pickle follows the header.
  uint64_t size_bytes = 0;              // Of the header.
};

NpyHeader ReadNpyHeader(const ByteRange& npy);

// Adds the array to `file`, as a tensor or as skipped; or, for an array of objects such as a dict, what those hold.
void AddNpyArray(const ByteRange& npy, NpyHeader header, std::string key, Depth depth, TensorFile& file);

}  // namespace opdiff
