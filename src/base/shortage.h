#pragma once

#include <stdexcept>
#include <string_view>

namespace opdiff {

// The machine has run out of disk space or open files. This is no Error, so nothing takes it for a bad input and goes
// on to a verdict that the inputs do not deserve. The front ends show it as they show an Error.
class Shortage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws a Shortage, "PATH: cannot be ACTION: reason; remedy", if that is what this errno value means.
void ThrowIfShortage(int error_number, std::string_view path, std::string_view action);

}  // namespace opdiff
