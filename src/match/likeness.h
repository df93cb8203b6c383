#pragma once

#include <array>
#include <vector>

#include "run/run.h"

namespace opdiff {

// A tensor's recorded statistics, for telling operators of one kind apart. Unknown ones are NaN.
struct Fingerprint {
  std::array<float, kStatisticCount> numbers;  // Max, min, mean, and the root mean square.

  // The distance goes from 0 (equal) to 1 (unrelated). Tensors without statistics are at 0.
  float DistanceTo(const Fingerprint& other) const;
};

Fingerprint FingerprintOf(const Value* value);

// What alignment knows of an operator, in a form that is cheap to compare.
struct Features {
  uint32_t type = 0;  // These five are hashes.
  uint32_t path = 0;
  uint32_t output_shape = 0;
  uint32_t input_shape = 0;
  uint32_t parameter_shapes = 0;  // 0 if it has no parameters.
  uint32_t name = 0;
  bool is_module = false;
  bool takes_indices = false;  // Its first input holds integers.
  Fingerprint output;
  Fingerprint input;    // The first.
  Fingerprint operand;  // The largest other input, or parameter: usually a weight.

  bool SameForm(const Features& other) const {
    return type == other.type && output_shape == other.output_shape && input_shape == other.input_shape;
  }
};

std::vector<Features> FeaturesOf(const Run& run);

// How well two operators fit as partners; 0 if they cannot be. Kind and shapes weigh most, and values break ties.
float Likeness(const Features& target, const Features& golden);

// Whether there is no doubt that two operators are partners.
bool Evident(const Features& target, const Features& golden);

}  // namespace opdiff
