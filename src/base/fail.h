#pragma once

#include "base/format.h"
#include "opdiff/error.h"

namespace opdiff {

// Rejects bad input. Write the message as "FILE: what was found, and where; what to try".
template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(FormatArguments(pattern, fmt::make_format_args(args...)));
}

}  // namespace opdiff
