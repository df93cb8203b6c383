#pragma once

#include <string>
#include <vector>

#include "models/onnx/inspection.h"

namespace opdiff {

// Something in which the two files differ, and which had no effect on one sample.
struct Unreached {
  std::string node;  // The one that does the work of its region.
  std::string sentence;

  bool operator==(const Unreached&) const = default;
};

// The inspection is of the files' own nodes, with any functions inlined. `shapes_vary` says that each free axis, if
// there is any, is tried in several sizes. Throws Rejected if the runtime refuses a region as it stands.
std::vector<Unreached> FindUnreached(const Inspection& inspection, bool shapes_vary, const Settings& settings,
                                     OnnxRuntime& runtime, WorkerPool& pool);

std::vector<std::string> UnreachedGaps(const std::vector<Unreached>& unreached, const Path& target);

}  // namespace opdiff
