#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "judge/ranks/communication.h"

// How -da tells which calls on different ranks are one communication.
namespace opdiff::msprobe {

enum class Direction : int8_t { kReceives = -1, kNeither = 0, kSends = 1 };

struct Communication {
  std::string api;
  Direction direction = Direction::kNeither;
  std::vector<int64_t> peers;  // Sorted. Empty if the call names none.
  size_t layer = 0;            // Its number on its rank, until it takes that of a lower rank's.
  size_t group = 0;            // Linked ones share it. 0 until linked.
};

Communication CommunicationOf(const Run& run, const Operator& op, size_t layer);

// Gives every communication a group. The keys are ranks.
void LinkCommunications(std::map<int64_t, std::vector<Communication>>& ranks);

}  // namespace opdiff::msprobe
