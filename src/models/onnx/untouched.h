#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/onnx/inspection.h"

namespace opdiff {

// An output of the model as its user runs it, beside the same output of the graph that was inspected.
struct OutputGap {
  std::string tensor;
  OutputQuality untouched;  // These two are against the golden.
  OutputQuality inspected;
  double gap = 0;    // Between the two.
  double limit = 0;  // The most error that the untouched run may have, given that of the inspected one.

  bool Unexplained() const { return Error(untouched) > limit; }
  // Of an integer output, the share of its elements that differ.
  static double Error(const OutputQuality& quality) {
    return quality.exact && quality.Top1() ? 1 - *quality.Top1() : quality.error;
  }
};

// For each output that is a tensor and has a partner.
std::vector<OutputGap> MeasureGaps(const StoredValues& untouched, const Inspection& inspection, WorkerPool& pool);

// Adds a finding for a fault that only the untouched run shows, and returns a sentence about any other gap that
// matters.
std::optional<std::string> JudgeGaps(const std::vector<OutputGap>& gaps, Optimization level,
                                     const Inspection& inspection, Diagnosis& diagnosis);

}  // namespace opdiff
