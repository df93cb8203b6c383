// Says how far a quantized weight may be from its original. Its own format decides that, in four ways:
//
// - The plainest quantizer of that format, which scales each group by its largest magnitude, gives the noise.
// - If its writer takes the nearest codes, it has next to no error beyond that of the nearest codes on its own grid.
//   So weights that are 3% off show under the 10% noise of four bits.
// - Rounding does not change its scale.
// - No run of its elements is far further off than a step. A writer that feeds its errors back, as GPTQ does, may leave
//   such runs, but each stretch of a row must still hold the golden's numbers.

#pragma once

#include "base/worker_pool.h"
#include "measure/metrics.h"
#include "tensor/quantized.h"

namespace opdiff::weights {

struct QuantizedPair {
  QuantizedPtr target;
  TensorPtr golden;  // It has the shape of the target.
  const Metrics* metrics = nullptr;
  QuantizedPtr golden_quantized;  // If the golden is quantized too, in another format.
};

// For each pair, the largest relative error that its format explains. It is 0 for one that cannot be read.
std::vector<double> FindLimits(const std::vector<QuantizedPair>& pairs, WorkerPool& pool);

// The relative error of the plainest quantizer of this format, on a sample of the tensor. Throws Error.
double NoiseOf(const CodeFormat& format, const Tensor& tensor, double magnitude);

}  // namespace opdiff::weights
