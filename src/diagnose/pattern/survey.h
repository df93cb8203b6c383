#pragma once

#include <vector>

#include "diagnose/replay/array.h"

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

// Sums over some elements, from which the best factor and offset follow.
struct Moments {
  double count = 0;
  double error = 0;          // The sum of e = actual - reference,
  double error_squared = 0;  // of e * e,
  double correlation = 0;    // of e * reference,
  double reference_squared = 0;

  void Add(double difference, double reference);
  // The shares of the squared error that one factor, or one constant, explains.
  double ScaleShare() const { return correlation * correlation / reference_squared / error_squared; }
  double OffsetShare() const { return error * error / count / error_squared; }
  double Factor() const { return 1 + correlation / reference_squared; }
  double Offset() const { return error / count; }
};

// One pass over a subject, in memory that does not grow with it.
struct Survey {
  static constexpr size_t kWorstKept = 9;

  Moments all;  // Of the finite, unmasked elements.
  Moments bad;  // Of those beyond the noise.
  uint64_t bad_zeros = 0;
  uint64_t masks_differ = 0;                     // Masked on one side only. They count as bad, but in no sum.
  std::vector<Element> worst;                    // The worst first.
  std::vector<std::vector<bool>> bad_positions;  // For each axis; empty for a very long one.
  std::optional<Element> first_nonfinite;        // On one side only.
  uint64_t nonfinite = 0;
  int mantissa_bits = 0;  // The most that any actual element needs, without the hidden bit.
};

Survey TakeSurvey(const Subject& subject);

// "[0, 3, 17]".
std::string Coordinates(const Shape& shape, uint64_t index);

}  // namespace opdiff::pattern
