#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/byte_range.h"

namespace opdiff {

// Whole zlib streams in memory.

// Two bits can stand for 258 bytes, and no fewer can.
inline constexpr uint64_t kMaxDeflateRatio = 1032;

// Compresses at the fastest level.
std::string Deflated(std::string_view bytes);

// Nothing unless `packed` is one sound stream of just `size_bytes`. A size that it cannot hold is not allocated.
std::optional<std::string> Inflated(std::string_view packed, uint64_t size_bytes);

// Goes on from `crc`, the CRC-32 of the bytes before these.
uint32_t Crc32(std::string_view bytes, uint32_t crc = 0);

// The `size_bytes` that a raw deflate stream holds, as a sequential source. The read that reaches the end checks
// `crc`, unless that is 0.
std::shared_ptr<const ByteSource> MakeInflatedSource(std::string name, const ByteRange& deflated, uint64_t size_bytes,
                                                     uint32_t crc);

}  // namespace opdiff
