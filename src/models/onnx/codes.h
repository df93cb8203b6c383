#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/onnx/region.h"

// How ONNX operators quantize.
namespace opdiff {

// The numbers that a tensor of integer codes can stand for: (code - zero) * step.
struct Grid {
  std::string scale;  // The weight that holds the step.
  double step = 1;
  double zero = 0;
  double lowest_code = 0;
  double highest_code = 255;

  double Lowest() const { return (lowest_code - zero) * step; }
  double Highest() const { return (highest_code - zero) * step; }
};

// The grid of a node's first output, if that holds codes of this type with one constant scale. `known` has the grids of
// earlier tensors.
std::optional<Grid> GridOf(const OnnxGraph& graph, const OnnxNode& node, OnnxType type,
                           const std::map<std::string, Grid>& known);

// A weight of integer codes.
struct CodedWeight {
  const OnnxNode* reader = nullptr;
  const OnnxWeight* codes = nullptr;
  int bits = 8;
  const OnnxWeight* scales = nullptr;  // Null if they were not found.
  const OnnxWeight* zeros = nullptr;
};

std::vector<CodedWeight> CodedWeights(const OnnxGraph& graph, const std::vector<const OnnxNode*>& nodes);

// The numbers that the codes stand for, in the layout of the float weight; with `steps`, the step of each instead. Null
// if the scales do not fit the codes.
TensorPtr Decoded(const CodedWeight& weight, bool steps = false);

// Whether the node rounds its input to codes whose scale it finds as it runs.
bool QuantizesOnTheFly(const OnnxNode& node);

}  // namespace opdiff
