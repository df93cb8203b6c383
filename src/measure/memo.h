#pragma once

#include <array>
#include <mutex>
#include <string>
#include <unordered_map>

#include "measure/measure.h"

namespace opdiff {

// Measures each pair of stored tensors once. A recording stores a weight once, but lists it in every token's call, and
// it lists an output again as the input of each consumer. Thread-safe.
class MeasureMemo {
 public:
  // Returns what Measure would. Every call must give the same options, and no file may change between the calls.
  Metrics Measure(const Tensor& target, const Tensor& golden, const MeasureOptions& options, WorkerPool& pool,
                  Progress* progress);

 private:
  struct Shard {
    std::mutex mutex;
    std::unordered_map<std::string, Metrics> known;
  };

  std::array<Shard, 64> shards_;  // Each has its own lock, so that many threads seldom wait.
};

}  // namespace opdiff
