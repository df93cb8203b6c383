// Chooses the pairs of views between two implementations.
//
// The user's pairs come first, and then the models' results, which must agree in their plain order. Contents propose
// most of the rest, and the nearest proposal gets each column. Last, two operators of one kind that read partners are
// paired whatever they hold, since a fault leaves its tensor near to nothing.

#pragma once

#include <span>
#include <vector>

#include "port/pairs.h"

namespace opdiff::port {

// Sets the port's pairs, which are yet to be measured. Returns false if no tensor that depends on the data is near one
// of the other side's. Throws Error.
bool Resolve(Port& port, std::span<const GivenPair> given, WorkerPool& pool);

}  // namespace opdiff::port
