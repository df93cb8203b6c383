#pragma once

#include <memory>

#include "formats/tensors/tensor_file.h"

namespace opdiff {

// MindSpore's .ckpt is a protobuf message without a magic number. Field 1 repeats, and has a name (1) and a tensor (2)
// or a map (3). A tensor has sizes (1), a type (2) and its bytes (3). A large one is cut into consecutive entries of
// one name, each with the sizes of the whole. The file may end in "crc_num" and a CRC-32 of 10 bytes, big-endian.

// Whether it starts with such an entry. It may still be damaged.
bool LooksLikeMindSporeCheckpoint(const ByteSource& source);

// Where there is a CRC, this passes over the whole file to check it.
TensorFile ReadMindSporeCheckpoint(const std::shared_ptr<const ByteSource>& source, Depth depth);

}  // namespace opdiff
