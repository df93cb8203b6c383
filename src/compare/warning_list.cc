#include "compare/warning_list.h"

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

constexpr uint64_t kRunsKept = 4;

// Without the run's name before it, and without numbers.
std::string WordsOf(std::string_view warning, const RunId& run) {
  const std::string prefix = Format("{}, ", run.ToString());
  std::string words(warning.substr(warning.starts_with(prefix) ? prefix.size() : 0));
  std::erase_if(words, [](char letter) { return (letter >= '0' && letter <= '9') || letter == ','; });
  return words;
}

}  // namespace

void WarningList::Add(const std::string& warning) {
  if (seen_.insert(warning).second) kept_.push_back(warning);
}

void WarningList::AddOfRun(const RunId& run, const std::vector<std::string>& warnings) {
  std::unordered_set<const Alike*> counted;
  for (const std::string& warning : warnings) {
    if (!seen_.insert(warning).second) continue;
    Alike& alike = alike_[WordsOf(warning, run)];
    if (counted.insert(&alike).second) ++alike.runs;
    if (alike.runs > kRunsKept) continue;
    alike.last = kept_.size();
    kept_.push_back(warning);
  }
}

std::vector<std::string> WarningList::Take() && {
  for (const auto& [words, alike] : alike_) {
    if (alike.runs > kRunsKept)
      kept_[alike.last] += Format(" (and the like in {})", Counted(alike.runs - kRunsKept, "more run"));
  }
  return std::move(kept_);
}

}  // namespace opdiff
