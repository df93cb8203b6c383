#pragma once

#include <fmt/core.h>

#include <string>

namespace opdiff {

std::string FormatArguments(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with its machinery compiled once rather than in every file.
template <typename... Args>
std::string Format(fmt::format_string<const Args&...> pattern, const Args&... args) {
  return FormatArguments(pattern, fmt::make_format_args(args...));
}

}  // namespace opdiff
