#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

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

  bool operator==(const ModelOptions&) const = default;
};

// For a comparison of anything but models, in which these options would mean nothing.
void RefuseModelOptions(const ModelOptions& options, const Path& target);

}  // namespace opdiff
