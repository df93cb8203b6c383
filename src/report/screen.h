#pragma once

#include <string>

#include "compare/result.h"

namespace opdiff {

struct ScreenStyle {
  bool colour = false;
  // This tells where to find the rest of a list that the screen cuts short.
  std::string_view whole_list = "with -o DIR, summary.json lists them all";
};

// The verdict, the findings and what was left out. Users' text is made safe for a terminal.
std::string RenderScreen(const Result& result, const ScreenStyle& style);

}  // namespace opdiff
