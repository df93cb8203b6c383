// Holds the target to the golden's operators, one at a time.
//
// Where a few of the golden's operators make a paired tensor from paired ones, their formulas are given the target's
// tensors, through their views, and the golden's weights. So a paged attention of twenty calls is held to the golden's
// one fused call, and a fused projection to each of three, with no error carried in from before.

#pragma once

#include "port/pairs.h"

namespace opdiff::port {

// Fills in Pair::own_error.
void FindOwnErrors(Port& port, WorkerPool& pool);

// How far the call that made a node of the target lies from its own formula. Nothing if it has none.
std::optional<Replay> ReplayByItself(const Port& port, uint32_t node);

}  // namespace opdiff::port
