#pragma once

#include <optional>
#include <vector>

#include "diagnose/replay/array.h"
#include "measure/sums.h"

namespace opdiff::pattern {

// A tensor and what it should be, in one shape.
struct Subject {
  replay::Array actual;
  replay::Array reference;
  double rms;    // Of the reference.
  double noise;  // The relative error that healthy elements may have.
};

struct Element {
  uint64_t index = 0;
  double actual = 0;
  double reference = 0;

  double SquaredError() const { return (actual - reference) * (actual - reference); }
};

// One pass over a subject, in memory that does not grow with it.
struct Survey {
  static constexpr size_t kWorstKept = 9;

  FitSums all;  // Of the finite, unmasked elements.
  FitSums bad;  // Of those beyond the noise.
  uint64_t bad_zeros = 0;
  uint64_t masks_differ = 0;                     // Masked on one side only. They count as bad, but in no sum.
  std::vector<Element> worst;                    // The worst first.
  std::vector<std::vector<bool>> bad_positions;  // For each axis; empty for a very long one.
  std::optional<Element> first_nonfinite;        // On one side only.
  uint64_t nonfinite = 0;
  int mantissa_bits = 0;  // The most that any actual element needs, without the hidden bit.
};

Survey TakeSurvey(const Subject& subject);

}  // namespace opdiff::pattern
