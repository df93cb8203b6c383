#include "compare/message_list.h"

#include <algorithm>

#include "base/format.h"

namespace opdiff {
namespace {

constexpr uint64_t kFewRuns = 2;

// Without the run's name before it, and without numbers.
std::string WordsOf(std::string_view message, const RunId& run) {
  const std::string prefix = Format("{}, ", run.ToString());
  std::string words(message.substr(message.starts_with(prefix) ? prefix.size() : 0));
  std::erase_if(words, [](char letter) { return (letter >= '0' && letter <= '9') || letter == ','; });
  return words;
}

}  // namespace

void MessageList::Add(const std::string& message) {
  if (seen_.insert(message).second) first_.push_back(message);
}

void MessageList::AddOfRun(const RunId& run, const std::vector<std::string>& messages) {
  std::unordered_set<const uint64_t*> counted;
  for (const std::string& message : messages) {
    if (!seen_.insert(message).second) continue;
    uint64_t& runs = runs_by_words_[WordsOf(message, run)];
    if (counted.insert(&runs).second) ++runs;
    (runs > kFewRuns ? last_ : first_).push_back(message);
  }
}

std::vector<std::string> MessageList::Take() && {
  std::ranges::move(last_, std::back_inserter(first_));
  return std::move(first_);
}

}  // namespace opdiff
