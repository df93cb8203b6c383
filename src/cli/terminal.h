#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/progress.h"

namespace opdiff {

// Writes to standard output. Throws Error if that fails.
void Print(std::string_view text);

// "opdiff: MESSAGE" on standard error, made safe for a terminal.
void PrintError(std::string_view message);
void PrintErrors(const std::vector<std::string>& messages);
void PrintWarnings(const std::vector<std::string>& messages);

// The exit status of `command`; or, if its input or the machine fails it, `status` after a message.
int ReportingFailure(int status, const std::function<int()>& command);

// Whether a descriptor is a terminal that can move its cursor.
bool IsLiveTerminal(int descriptor);
bool UseColour();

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
