#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace opdiff {

// XXH3_128bits, 2.5 times as fast. xxHash chooses its vectors when it is compiled, so this has a file of its own, which
// must include no inline function that other files share.
XXH128_hash_t Xxh128WithAvx2(const void* bytes, size_t size_bytes);

}  // namespace opdiff
