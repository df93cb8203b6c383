// Reads the record of a collective, a send or a receive.

#pragma once

#include <span>
#include <vector>

#include "judge/ranks/trace.h"

namespace opdiff {

// From a rank, or a list of them.
void AddRanks(const Scalar& scalar, std::vector<int64_t>& ranks);

// One communication; a batch of sends and receives is several.
struct Communication {
  Channel channel;                     // Without its group, which is costly to read.
  const Value* group = nullptr;        // The list of its ranks, if it names one.
  bool peer_in_group = false;          // The peer is a place in that list.
  std::vector<const Value*> sent;      // What this rank puts in, if its role lets it.
  std::vector<const Value*> received;  // Likewise, what it gets.
};

std::vector<Communication> CommunicationsOf(const Run& run, const Operator& op);

// With its group.
Channel WholeChannel(const Communication& communication);

}  // namespace opdiff
