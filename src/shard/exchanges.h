// Data-parallel ranks trade tensors inside some modules: tokens go to their experts, and keys to the ranks with the
// rest of the sequence. The orders, counts and rearranged rows there need not be any part of a whole run's.

#pragma once

#include "base/worker_pool.h"
#include "shard/side.h"

namespace opdiff::shard {

// Makes each operator in such a module the ranks' own, unless it is given what its partner is. The module's result
// vouches for it. The weights of modules, and their gradients, stay compared.
void SetAsideExchanges(Side& side, const Side& other, WorkerPool& pool);

}  // namespace opdiff::shard
