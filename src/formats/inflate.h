#pragma once

#include <memory>
#include <string>

#include "formats/byte_range.h"

namespace opdiff {

// The `size_bytes` that a raw deflate stream holds, as a sequential source. The read that reaches the end checks
// `crc`, unless that is 0.
std::shared_ptr<const ByteSource> MakeInflatedSource(std::string name, const ByteRange& deflated, uint64_t size_bytes,
                                                     uint32_t crc);

}  // namespace opdiff
