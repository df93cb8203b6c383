#include "read/recording/content_hash.h"

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "read/recording/content_hash_avx2.h"

namespace opdiff {

std::string ContentHash::Text() const { return Format("{:016x}{:016x}", high, low); }

ContentHash HashOf(std::span<const std::byte> bytes) {
#if defined(__x86_64__)
  static const auto hash_bytes = __builtin_cpu_supports("avx2") ? Xxh128WithAvx2 : XXH3_128bits;
#else
  const auto hash_bytes = XXH3_128bits;
#endif
  const XXH128_hash_t hash = hash_bytes(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

ContentHash HashOf(const Tensor& tensor) {
  constexpr uint64_t kBlockElements = 64 << 10;
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  std::vector<std::byte> block;
  for (uint64_t first = 0; first < tensor.elements(); first += kBlockElements) {
    const size_t count = std::min(kBlockElements, tensor.elements() - first);
    block.resize(count * SizeOf(tensor.dtype()));
    tensor.Read(first, count, block.data());
    XXH3_128bits_update(&state, block.data(), block.size());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return {hash.high64, hash.low64};
}

}  // namespace opdiff
