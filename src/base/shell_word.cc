#include "base/shell_word.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace opdiff {

std::string ShellWord(std::string_view word) {
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || Contains("_-+=./:,@%", {&c, 1});
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : Printable(word)) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace opdiff
