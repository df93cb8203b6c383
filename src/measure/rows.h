#pragma once

#include <array>
#include <cstdint>

#include "measure/metrics.h"
#include "tensor/shape.h"

namespace opdiff {

// From this error on, a row counts among Metrics::far_rows.
inline constexpr float kFarRow = 0.125F;

// The elements in a row of this shape: its last axis, or its last few where a tensor has very many short rows.
uint64_t RowElements(const Shape& shape);

// The largest |target - golden| and |golden| of some elements.
struct RowExtremes {
  double error = 0;
  double magnitude = 0;
};

// Counts rows by their error and their magnitude, so that memory does not grow with their number. The result does not
// depend on the order in which rows or histograms are added.
class RowHistogram {
 public:
  void Add(const RowExtremes& row);
  void Add(const RowHistogram& other);
  // Fills in what MeasureOptions::rows asks for.
  void Finish(Metrics& metrics) const;

 private:
  struct Octave {
    uint64_t rows = 0;
    float worst_ratio = 0;
    float worst_error = 0;
  };

  std::array<uint64_t, 160> by_ratio_{};    // Four to an octave, from 2^-32.
  std::array<Octave, 256> by_magnitude_{};  // By float32's exponent. Rows of zeros are in the first.
};

}  // namespace opdiff
