#include "weights/names.h"

#include <algorithm>

#include "base/text.h"

namespace opdiff::weights {
namespace {

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }
bool IsSeparator(char letter) { return Contains("./_-[]' ", {&letter, 1}); }

}  // namespace

std::vector<std::string> WordsOf(std::string_view name) {
  std::vector<std::string> words;
  char before = '.';
  for (const char letter : Lowercase(name)) {
    if (!IsSeparator(letter)) {
      if (IsSeparator(before) || IsDigit(before) != IsDigit(letter)) words.emplace_back();
      words.back() += letter;
    }
    before = letter;
  }
  return words;
}

size_t SharedWords(std::string_view a, std::string_view b) {
  const std::vector<std::string> others = WordsOf(b);
  return std::ranges::count_if(WordsOf(a),
                               [&](const std::string& word) { return std::ranges::count(others, word) > 0; });
}

std::string FamilyOf(std::string_view name, size_t numbers) {
  std::string family;
  for (size_t at = 0; at < name.size(); ++at) {
    if (numbers == 0 || !IsDigit(name[at]) || (at > 0 && !IsSeparator(name[at - 1]))) {
      family += name[at];
      continue;
    }
    while (at + 1 < name.size() && IsDigit(name[at + 1])) ++at;
    family += '*';
    --numbers;
  }
  return family;
}

std::string_view ModuleOf(std::string_view name) { return name.substr(0, name.find_last_of("./")); }

}  // namespace opdiff::weights
