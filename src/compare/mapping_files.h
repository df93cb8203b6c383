#pragma once

#include <optional>

#include "base/file.h"
#include "match/mapping.h"

namespace opdiff {

// An empty path asks for a kind of mapping with only its built-in rules.
struct MappingPaths {
  std::optional<Path> data;
  std::optional<Path> cell;
  std::optional<Path> api;
  std::optional<Path> layer;
};

// Throws Error with the line and the fix for a file that is not laid out as its kind.
Mappings ReadMappings(const MappingPaths& paths);

}  // namespace opdiff
