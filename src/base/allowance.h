#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace opdiff {

// Bounds what a whole process spends on going faster, such as descriptors that stay open or bytes that stay decoded.
// Whoever gets no share takes the slow way to the same result. Thread-safe.
class Allowance {
 public:
  // Its amount returns to the allowance when it is destroyed.
  using Share = std::shared_ptr<const void>;

  explicit Allowance(uint64_t total) : left_(total) {}

  // Returns null if less than `amount` is left.
  Share Take(uint64_t amount) {
    for (uint64_t left = left_; left >= amount;) {
      if (left_.compare_exchange_weak(left, left - amount))
        return {this, [amount](Allowance* self) { self->left_ += amount; }};
    }
    return nullptr;
  }

 private:
  std::atomic<uint64_t> left_;
};

}  // namespace opdiff
