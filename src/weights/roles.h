// What a weight is for, as far as the usual words of its name say: "wk", "k_proj" and "key" all make the keys.
//
// Roles never pair two weights. They only show that weights which contents have paired have changed places.

#pragma once

#include <bitset>
#include <string_view>
#include <vector>

namespace opdiff::weights {

enum class WeightRole : uint8_t {
  kQuery,
  kKey,
  kValue,
  kOutput,
  kGate,
  kUp,
  kAttention,
  kCross,
  kFeedForward,
  kEmbedding,
  kEncoder,
  kDecoder,
  kBias,
  kMean,
  kVariance,
};

class Roles {
 public:
  Roles() = default;
  explicit Roles(std::string_view name);

  bool Has(WeightRole role) const { return bits_[static_cast<size_t>(role)]; }
  void Add(WeightRole role) { bits_.set(static_cast<size_t>(role)); }
  void Add(const Roles& more) { bits_ |= more.bits_; }
  // The number of roles that only one of the two has.
  size_t DistanceTo(const Roles& other) const { return (bits_ ^ other.bits_).count(); }

 private:
  std::bitset<static_cast<size_t>(WeightRole::kVariance) + 1> bits_;
};

// The roles of a fused weight's parts, if its name spells their order, as "qkv_proj" and "gate_up_proj" do.
std::vector<WeightRole> FusedRoles(std::string_view name);

}  // namespace opdiff::weights
