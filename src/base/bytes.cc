#include "base/bytes.h"

#include <algorithm>

#include "base/format.h"

namespace opdiff {

void ByteSource::Require(uint64_t offset, uint64_t count) const {
  if (offset > size_bytes() || count > size_bytes() - offset) {
    Fail("{}: truncated at byte {}, where {} bytes from byte {} are needed; copy or write it again", name(),
         size_bytes(), count, offset);
  }
}

void ByteSource::Read(uint64_t offset, size_t count, void* out) const {
  Require(offset, count);
  if (count > 0) ReadChecked(offset, count, out);
}

std::string ByteSource::ReadString(uint64_t offset, uint64_t count) const {
  Require(offset, count);
  std::string bytes(count, '\0');
  Read(offset, count, bytes.data());
  return bytes;
}

std::string ByteSource::FirstBytes(uint64_t count) const { return ReadString(0, std::min(count, size_bytes())); }

void MemorySource::ReadChecked(uint64_t offset, size_t count, void* out) const {
  std::memcpy(out, bytes_.data() + offset, count);
}

}  // namespace opdiff
