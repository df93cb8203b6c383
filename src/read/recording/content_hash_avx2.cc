#include "read/recording/content_hash_avx2.h"

namespace opdiff {

XXH128_hash_t Xxh128WithAvx2(const void* bytes, size_t size_bytes) { return XXH3_128bits(bytes, size_bytes); }

}  // namespace opdiff
