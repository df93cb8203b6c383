#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/options.h"

namespace opdiff::msprobe {

// Of `compare -m offline_model`, and of `offline_dump`, whose one model is the target.
struct OfflineFlags {
  Path target;
  Path golden;
  Path output;
  ModelOptions models;
  std::optional<bool> onnx_fusion;
  size_t threads = 0;
};

// Both throw Error for a mistake.
OfflineFlags ParseOfflineModel(std::span<const std::string> words);
OfflineFlags ParseOfflineDump(std::span<const std::string> words);

// The arguments of the main command that runs the same models on the same inputs.
std::vector<std::string> MainArguments(const OfflineFlags& flags);

}  // namespace opdiff::msprobe
