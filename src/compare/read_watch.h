#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "diagnose/measurements.h"

namespace opdiff {

// While it lives, notices when a tensor that was measured can no longer be read. Those who gather evidence go on
// without such a tensor, which could hide a fault or invent one.
class ReadWatch {
 public:
  explicit ReadWatch(MeasuredRuns& runs);
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch();

  // The message of one of the failures. Ask once the reading is over.
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  class WatchedTensor;
  using Opener = decltype(Run::open);

  Opener Watched(const Opener& open, const Value* ValuePair::*side);
  void Note(const char* failure);

  MeasuredRuns& runs_;
  Opener open_target_;
  Opener open_golden_;
  std::mutex mutex_;
  std::optional<std::string> failure_;
};

}  // namespace opdiff
