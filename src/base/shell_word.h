#pragma once

#include <string>
#include <string_view>

namespace opdiff {

// A word as a shell needs it, for commands that the user may copy.
std::string ShellWord(std::string_view word);

}  // namespace opdiff
