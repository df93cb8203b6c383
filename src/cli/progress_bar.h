#pragma once

#include <string>
#include <thread>

#include "base/progress.h"

namespace opdiff {

// "[######--------]  42%  1.8 GB/s  12 s left".
std::string ProgressLine(const Progress& progress, double elapsed_seconds);

// While it lives, draws on standard error, if that is a terminal and the work takes over a second.
class ProgressBar {
 public:
  ProgressBar();

  Progress* progress() { return &progress_; }

 private:
  Progress progress_;
  std::jthread painter_;
};

}  // namespace opdiff
