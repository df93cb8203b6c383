#pragma once

#include <string>
#include <vector>

#include "compare/compare.h"

namespace opdiff {

// What was asked for, as the user would type it.
struct Invocation {
  std::string target;
  std::string golden;
  // The flag and any value of each option in effect, whether it came from the command line or from a settings file.
  std::vector<std::vector<std::string>> options;
};

Invocation InvocationOf(const CompareOptions& options);

}  // namespace opdiff
