#pragma once

#include "formats/text/yaml.h"
#include "run/sharding.h"

// The keys `layouts` and `shards` of a settings file. Both functions throw Error with the line of a mistake.
namespace opdiff {

void ReadLayouts(const Path& path, const YamlNode& map, ShardSettings& settings);
void ReadShardRules(const Path& path, const YamlNode& map, ShardSettings& settings);

}  // namespace opdiff
