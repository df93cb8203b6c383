#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/format.h"

namespace opdiff {

// How to run two models, as the user typed it. What is empty was not given.
struct ModelOptions {
  std::vector<std::string> input_data;  // For each sample, its files with commas between them.
  std::string input_shape;
  std::string shape_range;
  std::optional<int> samples;  // Of random inputs.
  std::optional<uint64_t> seed;

  std::string target_provider;
  std::string golden_provider;
  std::string optimization;
  Path extract;

  std::string output_size;
  std::optional<int> device;

  std::optional<double> error_budget;  // Of the results of a PyTorch model.
};

// The value of an option is wrong. Python raises ValueError for it, and not the Error of a bad file.
class OptionError : public Error {
 public:
  using Error::Error;
};

// Write the message as "--FLAG: what was found; what to try".
template <typename... Args>
[[noreturn]] void FailOption(fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw OptionError(Format(pattern, args...));
}

}  // namespace opdiff
