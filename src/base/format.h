#pragma once

#include <fmt/core.h>
#include <string>

#include "opdiff/error.h"

namespace opdiff {

std::string FormatArguments(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with its machinery compiled once rather than in every file.
template <typename... Args>
std::string Format(fmt::format_string<const Args&...> pattern, const Args&... args) {
  return FormatArguments(pattern, fmt::make_format_args(args...));
}

// Rejects bad input. Write the message as "FILE: what was found, and where; what to try".
template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(FormatArguments(pattern, fmt::make_format_args(args...)));
}

}  // namespace opdiff
