#pragma once

#include <optional>
#include <string>

#include "models/inputs.h"

namespace opdiff {

// What an input is for, judged by the names that exporters give.
enum class Meaning : uint8_t {
  kData,
  kTokens,
  kTokenTypes,
  kPositions,
  kMask,
  kPast,    // Cached keys or values of a decoder.
  kLength,  // How many of a sequence's steps are in use.
};

Meaning MeaningOf(const InputSpec& spec);

// Whether it is one bool, which picks a branch. Not so one that says if there is a cache: that has one valid value.
bool IsSwitch(const InputSpec& spec);

// The axis of an input.
struct AxisPlace {
  size_t input = 0;
  size_t axis = 0;
};

// The axes that count a sequence's steps. In a decoder, the mask covers both the past and the new ones.
struct SequenceAxes {
  std::optional<AxisPlace> steps;
  std::optional<AxisPlace> past;
  std::optional<AxisPlace> mask;
};

SequenceAxes FindSequenceAxes(const ModelInputs& model);

// "ids (int64 [batch, 8])", and a list of these.
std::string Describe(const InputSpec& spec);
std::string Describe(const ModelInputs& model);

// Whether the rank and the fixed sizes agree.
bool Fits(const Shape& shape, const InputSpec& spec);

// The shape, if no axis is free.
std::optional<Shape> FixedShape(const InputSpec& spec);

}  // namespace opdiff
