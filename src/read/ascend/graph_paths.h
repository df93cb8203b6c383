#pragma once

#include "base/file.h"

namespace opdiff {

// The graphs that say how Ascend operator dumps pair. Each is an .om or atc's JSON, or empty for none.
struct GraphPaths {
  Path target;
  Path quantization;  // Maps the quantized model's operators to the original's.
  Path golden;        // Of the same model, built with fusion off.

  bool Any() const { return !target.empty() || !quantization.empty() || !golden.empty(); }
};

}  // namespace opdiff
