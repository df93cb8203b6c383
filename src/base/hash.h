// These hashes are the same on every machine, since parts from several are merged by them.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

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

// Finds items that lie elsewhere, by a hash. For the operators of a run it is several times as fast as
// std::unordered_map, which allocates for each.
class HashIndex {
 public:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  explicit HashIndex(size_t most_items) : slots_(std::bit_ceil(2 * most_items + 2)) {}

  // The number of the item with this hash for which `matches(number)` holds. Else kEmpty, to which one may assign.
  template <typename Matches>
  uint32_t& Slot(uint64_t hash, const Matches& matches) {
    const uint64_t mixed = hash * 0x9e3779b97f4a7c15;
    const auto tag = static_cast<uint32_t>(mixed);
    for (size_t at = mixed >> 32;; ++at) {
      Entry& entry = slots_[at & (slots_.size() - 1)];
      if (entry.number == kEmpty) entry.tag = tag;
      if (entry.number == kEmpty || (entry.tag == tag && matches(entry.number))) return entry.number;
    }
  }

 private:
  struct Entry {
    uint32_t tag = 0;
    uint32_t number = kEmpty;
  };

  std::vector<Entry> slots_;
};

}  // namespace opdiff
