// What the `meta` of a dumper's file says about its rank, and about the axes of its tensor.

#pragma once

#include <map>
#include <span>
#include <string>

#include "read/sglang/records.h"

namespace opdiff::sglang {

inline constexpr int64_t kMaxRanks = 1 << 16;

class Meta {
 public:
  // It takes the values of a whole file. Throws Error.
  explicit Meta(std::span<const NamedTensor> values);

  // Nothing if it does not say.
  std::optional<int64_t> ranks() const;
  std::optional<RankClaims::Seat> seat() const;

  // Follows `dims`, such as "s b h[tp]": puts the axes of batch and tokens first, so that two frameworks agree, and
  // notes how the tensor-parallel ranks hold the tensor. It returns false, and does nothing, if they do not fit.
  bool FollowDims(Record& record) const;

 private:
  // The rank within a group, and the group's size.
  std::optional<std::pair<int64_t, int64_t>> Group(std::string_view axis) const;
  bool IsTensorParallel(std::string_view axis) const;

  std::map<std::string, int64_t, std::less<>> numbers_;  // By their last key, such as "tp_rank".
  std::string dims_;
};

}  // namespace opdiff::sglang
