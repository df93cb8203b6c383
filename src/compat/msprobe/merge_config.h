#pragma once

#include <vector>

#include "formats/yaml.h"

namespace opdiff::msprobe {

// The YAML file of merge_result. Each item is a scalar, and knows its line.
struct MergeConfig {
  std::vector<YamlNode> apis;
  std::vector<YamlNode> titles;  // Empty for the mode's metrics.
};

MergeConfig ReadMergeConfig(const Path& path);

}  // namespace opdiff::msprobe
