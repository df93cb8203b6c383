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
inline constexpr uint64_t kMaxSparseNumbers = uint64_t{1} << 26;
inline constexpr size_t kMaxGraphNesting = 25;
inline constexpr size_t kMaxDumpTensors = size_t{1} << 16;
inline constexpr size_t kMaxSlotBytes = size_t{1} << 10;
inline constexpr size_t kMaxYamlValues = 4'000'000;

// How much an input may stand for: a fixed amount, and more for each byte that it has.
struct Expansion {
  uint64_t base;
  uint64_t per_byte;

  constexpr uint64_t Of(uint64_t size_bytes) const { return base + per_byte * size_bytes; }
};

inline constexpr Expansion kMaxFileElements = {uint64_t{1} << 32, 2048};
inline constexpr Expansion kMaxFileSparseNumbers = {uint64_t{1} << 22, 4};
inline constexpr Expansion kMaxPickleBytes = {256 << 10, 8};
inline constexpr Expansion kMaxWorkbookBytes = {16 << 20, 256};
// These count the bytes of memory that repeating or decoding takes.
inline constexpr Expansion kMaxRepeatedBytes = {64 << 20, 256};
inline constexpr Expansion kMaxFrameBytes = {64 << 20, 1024};

}  // namespace opdiff
