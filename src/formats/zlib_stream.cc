#include "formats/zlib_stream.h"

#include <zlib.h>

#include <new>

namespace opdiff {
namespace {

const Bytef* BytesOf(std::string_view text) { return reinterpret_cast<const Bytef*>(text.data()); }

}  // namespace

std::string Deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  // With room for the worst case, only memory can run out.
  if (compress2(reinterpret_cast<Bytef*>(packed.data()), &size, BytesOf(bytes), bytes.size(), Z_BEST_SPEED) != Z_OK)
    throw std::bad_alloc();
  packed.resize(size);
  packed.shrink_to_fit();
  return packed;
}

std::optional<std::string> Inflated(std::string_view packed, uint64_t size_bytes) {
  if (size_bytes / kMaxDeflateRatio > packed.size()) return std::nullopt;
  std::string bytes(size_bytes, '\0');
  uLongf size = size_bytes;
  uLong used = packed.size();
  const int status = uncompress2(reinterpret_cast<Bytef*>(bytes.data()), &size, BytesOf(packed), &used);
  if (status != Z_OK || size != size_bytes || used != packed.size()) return std::nullopt;
  return bytes;
}

uint32_t Crc32(std::string_view bytes, uint32_t crc) {
  return bytes.empty() ? crc : static_cast<uint32_t>(crc32_z(crc, BytesOf(bytes), bytes.size()));
}

}  // namespace opdiff
