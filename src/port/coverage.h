// A pass says that every result was compared, for every token. This lists what was not, and what was assumed.

#pragma once

#include "port/port.h"

namespace opdiff::port {

// Adds to the gaps and the warnings of the two runs. Throws Error.
void NoteCoverage(const Port& port, Ground ground, const Job& job, WorkerPool& pool, Run& target, Run& golden);

// Those that name an operator of either side. The views that are judged have only the paired ones.
std::vector<std::string> MatchedPatterns(const Port& port, std::vector<std::string> patterns);

}  // namespace opdiff::port
