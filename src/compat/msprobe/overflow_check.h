#pragma once

#include "compat/msprobe/first_difference.h"
#include "compat/msprobe/flags.h"

namespace opdiff::msprobe {

struct OverflowOutcome {
  std::vector<Suspect> suspects;
  Path path;  // It is empty if nothing was found, and then no file is written.
  std::vector<std::string> failures;
};

// Finds the first operators of one step whose output is NaN or infinite while no input is, by msprobe's rule.
OverflowOutcome CheckOverflow(const OverflowCheckFlags& flags, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msprobe
