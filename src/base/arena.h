#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace opdiff {

// Holds millions of small things without an allocation for each. What it hands out stays in place when it is moved.
class Arena {
 public:
  template <typename T>
  std::span<T> Copy(std::span<const T> items) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));
    if (items.empty()) return {};
    T* copy = static_cast<T*>(Allocate(items.size_bytes(), alignof(T)));
    std::uninitialized_copy(items.begin(), items.end(), copy);
    return {copy, items.size()};
  }

  std::string_view Copy(std::string_view text) {
    const std::span<char> copy = Copy(std::span<const char>(text));
    return {copy.data(), copy.size()};
  }

  // Keeps alive what `other` handed out.
  void Adopt(Arena other) { adopted_.push_back(std::move(other)); }

  // Invalidates all that was handed out, and keeps the newest block for reuse.
  void Reset() {
    if (blocks_.size() > 1) blocks_.erase(blocks_.begin(), blocks_.end() - 1);
    adopted_.clear();
    used_bytes_ = 0;
  }

 private:
  void* Allocate(size_t size_bytes, size_t alignment) {
    constexpr size_t kFirstBlockBytes = 16 << 10;
    constexpr size_t kLargestBlockBytes = 4 << 20;
    size_t start = (used_bytes_ + alignment - 1) & ~(alignment - 1);
    if (blocks_.empty() || start + size_bytes > block_bytes_) {
      block_bytes_ = std::max(size_bytes, std::clamp(2 * block_bytes_, kFirstBlockBytes, kLargestBlockBytes));
      blocks_.push_back(std::make_unique_for_overwrite<std::byte[]>(block_bytes_));
      start = 0;
    }
    used_bytes_ = start + size_bytes;
    return blocks_.back().get() + start;
  }

  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::vector<Arena> adopted_;
  size_t block_bytes_ = 0;
  size_t used_bytes_ = 0;
};

}  // namespace opdiff
