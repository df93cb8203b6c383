#pragma once

#include <atomic>
#include <cstdint>

namespace opdiff {

// Counters that workers raise and a display reads. Runs are compared one after another, so the bytes that lie ahead
// are known only for the pair of runs in hand.
struct Progress {
  std::atomic<uint64_t> runs_total = 0;
  std::atomic<uint64_t> runs_done = 0;
  std::atomic<uint64_t> bytes_known = 0;
  std::atomic<uint64_t> bytes_done = 0;
};

}  // namespace opdiff
