// A pass says that every result was compared, for every token. This lists what was not, and what was assumed.

#pragma once

#include "port/port.h"

namespace opdiff::port {

// Adds to the gaps and the warnings of the two runs. Throws Error.
void NoteCoverage(const Port& port, Ground ground, WorkerPool& pool, Run& target, Run& golden);

}  // namespace opdiff::port
