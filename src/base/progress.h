#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

namespace opdiff {

// The caller asked for the work to end. It is no Error, so nothing takes it for a bad file and goes on.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

// Counters that workers raise and a display reads. Runs are compared one after another, so the bytes that lie ahead
// are known only for the pair of runs in hand.
struct Progress {
  std::atomic<uint64_t> runs_total = 0;
  std::atomic<uint64_t> runs_done = 0;
  std::atomic<uint64_t> bytes_known = 0;
  std::atomic<uint64_t> bytes_done = 0;
  std::atomic<bool> interrupted = false;  // Any thread may set it.

  void ThrowIfInterrupted() const {
    if (interrupted) throw Interrupted();
  }
};

}  // namespace opdiff
