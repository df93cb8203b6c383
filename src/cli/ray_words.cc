#include "cli/ray_words.h"

#include "base/file.h"
#include "base/text.h"

namespace opdiff {
namespace {

bool IsAddress(std::string_view word) {
  if (word.starts_with("ray://")) return true;
  if (IsFile(word) || IsFolder(word) || Contains(word, "/") || word.starts_with('-')) return false;
  return word == "auto" || (Contains(word, ":") && ParseCount(word.substr(word.rfind(':') + 1)));
}

}  // namespace

std::vector<std::string> WithRayAddress(std::span<const std::string> words) {
  std::vector<std::string> completed;
  bool only_paths = false;
  for (size_t index = 0; index < words.size(); ++index) {
    only_paths = only_paths || words[index] == "--";
    const bool has_none = words[index] == "--ray=" ||
                          (words[index] == "--ray" && (index + 1 == words.size() || !IsAddress(words[index + 1])));
    if (has_none && !only_paths) {
      completed.insert(completed.end(), {"--ray", ""});
    } else {
      completed.push_back(words[index]);
    }
  }
  return completed;
}

}  // namespace opdiff
