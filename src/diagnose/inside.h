#pragma once

#include <array>
#include <optional>
#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/pattern/shapes.h"

namespace opdiff::view {

// One side of a heat grid. Position p along the axis falls in cell p / step.
struct GridAxis {
  int axis = -1;  // None, where the tensor has too few.
  uint64_t length = 1;
  uint64_t step = 1;

  size_t cells() const { return (length + step - 1) / step; }
};

// A picture of how a tensor differs from what it should be. Plain data of a fixed size, whatever the tensor's.
// Places that both sides mask are in none of it.
struct TensorView {
  static constexpr size_t kMaxCells = 128;  // Along an axis.
  static constexpr size_t kBins = 64;
  static constexpr size_t kWorstKept = 8;

  Shape shape;
  uint64_t elements_read = 0;  // Fewer than all, of a sample.
  uint64_t nonfinite = 0;      // Places that are NaN or infinite, and not so on the other side.
  double reference_rms = 0;

  // By row, the root mean square of the error in each cell. Infinite where one of `nonfinite` lies, and NaN where
  // there is no finite element.
  GridAxis rows;
  GridAxis columns;
  std::vector<double> heat;

  // Counts of finite elements, in equal bins from `low` to `high`.
  double low = 0;
  double high = 0;
  std::array<uint64_t, kBins> actual_counts{};
  std::array<uint64_t, kBins> reference_counts{};
  std::vector<uint64_t> joint_counts;  // By the actual's bin, then the reference's.

  std::vector<pattern::Element> worst;  // The worst first.
};

struct ViewOptions {
  uint64_t most_elements = UINT64_MAX;  // Of more, only blocks that are spread over the tensor are read.
  bool transposed = false;              // Prefer two axes of one length, whose diagonal is then cold.
};

// Reads two arrays of one shape twice. The grid lies along the two axes on which the error is least even.
TensorView TakeView(const replay::Array& actual, const replay::Array& reference, const ViewOptions& options);

}  // namespace opdiff::view

namespace opdiff {

// The inside of one tensor of the target. It has at least one of the views.
struct Inside {
  size_t pair = 0;
  bool complex = false;  // The views have a last axis more, for the real and the imaginary part.
  std::optional<view::TensorView> against_golden;
  std::optional<view::TensorView> against_replay;  // Where that is what shows the fault.
};

// Looks inside the tensors of the first findings, and then those of the few worst other operators.
std::vector<Inside> GatherInsides(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff
