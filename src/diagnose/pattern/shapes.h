#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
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

// Each test recognises one shape that an error can have.

using Found = std::optional<Description>;

// A pattern must account for this share of the squared error.
inline constexpr double kExplained = 0.85;

Found NonFinite(const Subject& subject, const Survey& survey);
Found Outliers(const Subject& subject, const Survey& survey);
Found ScaleOrOffset(const Moments& moments);
// Where the reference has a shape of its own.
Found OtherAxes(const Subject& subject, const Survey& survey, const Shape& reference_shape);
Found Transposed(const Subject& subject, const Survey& survey);
Found Permuted(const Subject& subject, const Survey& survey);
Found Narrowed(const Survey& survey, DType dtype);
Found Region(const Subject& subject, const Survey& survey);
// Always finds something: the worst element.
Description Unshaped(const Subject& subject, const Survey& survey);

// What the four statistics alone can show.
Found FromStatistics(const Value& target, const Value& golden);

// "bfloat16", or "a float with 2 mantissa bits".
std::string FormatWithBits(int mantissa_bits);

}  // namespace opdiff::pattern
