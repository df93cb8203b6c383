#pragma once

#include <functional>

#include "parts/division.h"

namespace opdiff {

struct RayOptions {
  std::string address;                 // Empty to start a Ray of our own, on this machine alone.
  uint32_t parts = 0;                  // 0 for one for each rank, within reason.
  size_t threads = 0;                  // Each task gets so many; 0 shares the cluster's cores.
  std::vector<std::string> arguments;  // The command line of a task, but for its number and folder.
};

struct RayOutcome {
  std::vector<Path> parts;  // Only finished parts are listed.
  std::vector<std::string> gaps;
};

// Runs each part that `folder` lacks as a Ray task, and brings it there. `report(done, all)` is called before the first
// and after each. Throws Error if Ray cannot be used.
RayOutcome MeasureOnRay(const Division& division, const RayOptions& options, const Path& folder,
                        const std::function<void(size_t, size_t)>& report);

}  // namespace opdiff
