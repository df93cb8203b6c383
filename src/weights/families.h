// Decides which weights each weight should hold.
//
// Contents alone would explain any mistake away: a weight that was taken from the wrong layer, or left untransposed, is
// still found. So contents only vote. A family, the same weight of all layers, gets the layout that most of its members
// have, and its k-th member is then held to the k-th of the other side, whatever it holds.

#pragma once

#include "base/worker_pool.h"
#include "weights/link.h"

namespace opdiff::weights {

struct Links {
  std::vector<Link> of_targets;  // Their wholes are the target's weights, and their parts the golden's.
  std::vector<Link> of_goldens;  // The other way round. Each has several parts.
};

// There are none if too little pairs for the two to be one model. `named` weights have paired by their names already.
Links LinkWeights(const Weights& targets, const Weights& goldens, size_t named, WorkerPool& pool);

}  // namespace opdiff::weights
