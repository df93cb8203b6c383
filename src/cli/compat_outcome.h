#pragma once

#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/outcome.h"

// What the commands that stand in for msprobe and msaccucmp share.
namespace opdiff {

inline constexpr int kExitRan = 0;
inline constexpr int kExitFailed = 1;

std::string PathLine(const Path& path);
// Suggests the command that would diagnose the same inputs, given the words after opdiff.
void PrintMainCommand(const std::vector<std::string>& words);

// These return the exit status.
int PrintOutcome(const msaccucmp::Outcome& outcome);
int CompareAndPrint(const msaccucmp::CompareFlags& flags);

}  // namespace opdiff
