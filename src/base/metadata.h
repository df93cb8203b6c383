#pragma once

#include <map>
#include <string>
#include <string_view>

namespace opdiff {

// What a model says of itself, in config.json or in GGUF's keys. The keys and positions that lead to a value are joined
// by dots, as in "rope_scaling.factor", and a number or a bool is its text. A null is left out.
using Metadata = std::map<std::string, std::string, std::less<>>;

// It is empty if there is no such key.
inline std::string_view Lookup(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::string_view() : found->second;
}

}  // namespace opdiff
