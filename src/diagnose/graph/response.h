#pragma once

#include "diagnose/evidence.h"

namespace opdiff {

// How an operator of a graph passes on the errors of its inputs.
enum class Response : uint8_t {
  kRelative,     // It keeps their share of the tensor. This is assumed where nothing is known.
  kAdditive,     // It keeps their size, so they weigh more where the output is smaller: a difference, a ReLU.
  kExponential,  // Their size becomes the output's relative error.
  kCentring,     // It takes away a mean, and none of them with it.
  kProduct,      // It sums many of them, each times a weight.
  kQuantizing,   // It rounds to integer codes.
  kSelecting,    // They may change how many elements it returns.
};

// Goes by the type, in ONNX's spelling or CANN's.
Response ResponseOf(const Operator& op);

// Of a product with float weights: the root mean square of its output, if its input were white noise of size 1. It
// reads a sample of the weights. 0 if they were not dumped.
double GainOfWeights(const Run& run, const Operator& op);

}  // namespace opdiff
