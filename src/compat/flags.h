#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

namespace opdiff::msprobe {

struct CompareFlags {
  Path target;
  Path golden;
  Path output = "output";
  size_t threads = 0;
};

// Parses what follows "msprobe". Nothing means that help was asked for. Throws Error for a mistake, and for any
// command or flag of msprobe's that is not built.
std::optional<CompareFlags> ParseFlags(std::span<const std::string> arguments);

std::string_view Help();

}  // namespace opdiff::msprobe
