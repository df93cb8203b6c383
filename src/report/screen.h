#pragma once

#include <string>

#include "compare/result.h"

namespace opdiff {

struct ScreenStyle {
  bool colour = false;
};

// The verdict, the findings and what was left out. Users' text is made safe for a terminal.
std::string RenderScreen(const Result& result, const ScreenStyle& style);

}  // namespace opdiff
