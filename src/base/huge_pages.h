#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace opdiff {

// Asks for pages of 2 MB in a buffer that is yet to be written. Filling it then takes a five-hundredth of the faults.
inline void PreferHugePages(void* buffer, size_t size_bytes) {
  constexpr size_t kHugeBytes = 2 << 20;
  const size_t before_bytes = -reinterpret_cast<uintptr_t>(buffer) % kHugeBytes;
  if (size_bytes < before_bytes + kHugeBytes) return;
  madvise(static_cast<std::byte*>(buffer) + before_bytes, (size_bytes - before_bytes) / kHugeBytes * kHugeBytes,
          MADV_HUGEPAGE);
}

}  // namespace opdiff
