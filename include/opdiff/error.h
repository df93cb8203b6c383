#pragma once

#include <stdexcept>

namespace opdiff {

// The one exception that opdiff throws for bad input. Its text names the file, the place and the remedy.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opdiff
