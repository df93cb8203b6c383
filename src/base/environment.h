#pragma once

#include <cstdlib>
#include <string>

namespace opdiff {

// A variable that is not set counts as empty.
inline std::string Environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets the environment.
  return value == nullptr ? "" : value;
}

}  // namespace opdiff
