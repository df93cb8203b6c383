#pragma once

#include <cstdint>
#include <span>

#include "compare/hint_files.h"

// Numbers that change when an input does. They guard against slips, not against forgery.
namespace opdiff {

// Of the content of the files that the options name.
uint64_t DigestOfHints(const CompareOptions& options, const HintFiles& hints);

// Of which run pairs with which, and of the size and time of each one's main file. Every part works it out.
uint64_t DigestOfPlan(const Plan& plan);

// Of the size and times of all files of these units. Nothing is read.
uint64_t DigestOfFiles(const Plan& plan, std::span<const size_t> units, WorkerPool& pool);

}  // namespace opdiff
