#pragma once

#include <optional>
#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/graph/response.h"

namespace opdiff {

// What travels along an edge of a graph.
struct Flow {
  std::optional<Assessment> spoiled;  // What a value gets that is off because of it.
  double error = 0;                   // Relative L2, where it was last compared.
  double level = 0;                   // The largest accepted error on the way here, and noise that is yet to show.
  double rms = 0;                     // Of the golden; 0 if this very tensor was not compared. So is `crest`.
  double crest = 0;                   // The largest magnitude over that.
  int64_t last_axis = 1;
  bool compared = false;   // Somewhere on the way here.
  bool recovered = false;  // It was spoiled, but is within rounding again. The fault may yet come back.
  bool bounded = true;     // `error` tells how far off it is, which it does not for a wrong index or shape.
  bool finite = true;
  bool codes = false;                       // It holds integers that stand for floats.
  std::vector<uint32_t> unchecked;          // The operators since the last comparison.
  const ValuePair* overflow = nullptr;      // The first among their outputs.
  const ValuePair* odd_constant = nullptr;  // The first among their constants that differs.

  bool Wrong() const { return spoiled && !recovered; }
  // Makes it what an operator receives from both.
  void Join(const Flow& other);
};

// The root mean square error that a right operator's output gets from these inputs; 0 if only their relative errors
// matter. `floor` is one rounding, and `gain` that of a product's weights.
double PassedOnError(Response response, const std::vector<Flow>& inputs, double gain, double floor, double output_rms);

// The relative error of rounding a tensor, and the weights that it meets, to 8 bits.
double QuantizationNoise(const Flow& input);

}  // namespace opdiff
