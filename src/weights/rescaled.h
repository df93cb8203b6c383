// AWQ and SmoothQuant multiply the columns of a matrix by some scales, and divide by them the norm or the rows that
// feed it. The model's results stay the same, but whether they do shows only in a run, since a checkpoint does not say
// which weight feeds which. So such weights are neither blamed nor passed.

#pragma once

#include <string_view>
#include <vector>

#include "base/worker_pool.h"
#include "tensor/quantized.h"

namespace opdiff::weights {

// A weight that is further off than rounding explains.
struct Suspect {
  std::string_view name;
  TensorPtr target;
  TensorPtr golden;
  QuantizedPtr quantized;
  double magnitude = 0;  // The target's largest.
};

// Which of them are the golden's but for scales that another of the same layer takes back.
std::vector<bool> FindRescaled(const std::vector<Suspect>& suspects, WorkerPool& pool);

}  // namespace opdiff::weights
