#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compat/msaccucmp/flags.h"
#include "measure/measure.h"

namespace opdiff::msaccucmp {

// The cell of something that was not computed, or is not known.
inline constexpr std::string_view kNotComputed = "NaN";

// A pair of tensors, as the cells need it.
struct MeasuredPair {
  const Metrics& metrics;    // Measured with MetricColumns::options().
  bool scalar = false;       // IsScalar of the row's Shape.
  bool only_cosine = false;  // Both are bool, and were not paired device against device without a graph.
  std::string_view target_file;
  std::string_view golden_file;
  // The target and the golden as they were measured. Called only for users' algorithms. It may throw Error.
  std::function<std::pair<TensorPtr, TensorPtr>()> open;
};

// One metric as it is printed, and the reason if it could not be computed.
struct Cell {
  std::string text;
  std::string reason;
};

struct MetricCells {
  std::vector<std::string> cells;  // One for each title.
  std::string reason;              // The CompareFailReason cell shows this. Commas part its messages.
  // The one to judge by, even if it is not a column. Unlike its cell, it is a scalar's true one, and 0 if just one side
  // is zero. kNotComputed if nothing was measured.
  std::string cosine;
  bool compared = false;
};

// Whether every axis has size 1.
bool IsScalar(const Shape& shape);

inline constexpr double kLowCosine = 0.99;

// Whether the cell is a number under kLowCosine, or "nan".
bool IsLowCosine(std::string_view cell);

class CustomAlgorithms;

// The columns that -alg chose.
class MetricColumns {
 public:
  // Starts Python if an algorithm is a user's, so make it on the main thread. Throws Error.
  explicit MetricColumns(std::vector<Algorithm> algorithms, uint64_t max_elements = 0);
  MetricColumns(const MetricColumns&) = delete;
  MetricColumns& operator=(const MetricColumns&) = delete;
  ~MetricColumns();

  std::vector<std::string> Titles() const;
  // These options make Measure or MeasurePairs compute just what the columns need.
  const MeasureOptions& options() const { return options_; }

  // Thread-safe.
  MetricCells Cells(const MeasuredPair& pair) const;
  // Returns the cells of a row that was not measured.
  MetricCells Failed(std::string reason) const;

 private:
  std::vector<Algorithm> algorithms_;
  MeasureOptions options_;
  std::unique_ptr<CustomAlgorithms> custom_;
};

// The OverFlow cell of a target tensor: pass it as it is stored, with its padding. It is read only if it is float16.
// Throws Error.
std::string_view OverflowCell(const Tensor& stored, WorkerPool& pool);

}  // namespace opdiff::msaccucmp
