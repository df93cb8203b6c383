#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "run/sharding.h"

namespace opdiff {

// What the files of one rank say about its share of the work. Where ranks are joined, it takes the place of a guess.
struct RankClaims {
  // The ranks of one stage that have the same place work on different data.
  struct Seat {
    int64_t place = 0;
    int64_t places = 1;  // The size of its tensor-parallel group.
    int64_t stage = 0;
    int64_t stages = 1;
  };

  int64_t ranks = 1;  // Of the whole run.
  std::optional<Seat> seat;
  std::unordered_map<uint32_t, Cut> cuts;  // By the value's id: how its tensor-parallel group holds it.
};

}  // namespace opdiff
