#pragma once

#include <cstddef>
#include <cstdint>

namespace opdiff {

// Bounds on what an input may claim. Each is far above what real files need; docs/formats.md lists them.
inline constexpr size_t kMaxAxes = 64;
inline constexpr size_t kMaxNesting = 100;
inline constexpr uint64_t kMaxElements = uint64_t{1} << 40;
inline constexpr uint64_t kMaxHeaderBytes = uint64_t{256} << 20;
inline constexpr size_t kMaxPickleSteps = size_t{1} << 24;
inline constexpr size_t kMaxPickleTextBytes = size_t{8} << 10;
inline constexpr uint64_t kMaxPickleInflation = 32;
inline constexpr uint64_t kMaxSparseNumbers = uint64_t{1} << 26;

}  // namespace opdiff
