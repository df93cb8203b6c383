// What the name of a weight says without any table: its words, and the numbers of its layer and its expert.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opdiff::weights {

// In lower case. Each run of letters is one, and each run of digits.
std::vector<std::string> WordsOf(std::string_view name);
size_t SharedWords(std::string_view a, std::string_view b);

// The name with a star for each of its first `numbers` numbers: "layers.*.experts.*.w1". The same weight of each layer
// has the same.
std::string FamilyOf(std::string_view name, size_t numbers = SIZE_MAX);

inline bool IsInLayer(std::string_view name) { return FamilyOf(name) != name; }

// "layers.0.up" of "layers.0.up.weight".
std::string_view ModuleOf(std::string_view name);

}  // namespace opdiff::weights
