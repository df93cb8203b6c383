#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

// These hashes are the same on every machine, since parts from several are merged by them.
namespace opdiff {

inline uint64_t Mix(uint64_t hash, uint64_t more) {
  hash = (std::rotl(hash, 23) ^ more ^ 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
  return hash ^ (hash >> 31);
}

inline uint64_t Mix(uint64_t hash, std::string_view more) {
  for (const char character : more) hash = (hash ^ static_cast<uint8_t>(character)) * 0x100000001b3;
  return Mix(hash, more.size());
}

// Output number `index` of SplitMix64, which needs none of those before it.
inline uint64_t RandomBits(uint64_t stream, uint64_t index) {
  uint64_t bits = stream + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace opdiff
