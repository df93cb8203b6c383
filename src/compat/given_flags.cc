#include "compat/given_flags.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "base/worker_pool.h"

namespace opdiff {
namespace {

std::string NameIn(const std::string& word) { return word.starts_with('-') ? word.substr(0, word.find('=')) : word; }

// A negative number is a value.
bool IsFlag(std::string_view word) { return word.starts_with('-') && !ParseCount(word.substr(1)); }

}  // namespace

const Flag* FlagSet::Find(std::string_view name) const {
  std::map<std::string_view, const Flag*> started;
  for (const Flag& flag : table) {
    if ((flag.syntax & syntax) == 0) continue;
    if (!name.empty() && (name == flag.short_name || name == flag.long_name)) return &flag;
    if (name.size() > 2 && name.starts_with("--") && flag.long_name.starts_with(name)) started[flag.long_name] = &flag;
  }
  return started.size() == 1 ? started.begin()->second : nullptr;
}

std::optional<std::string> FlagSet::Peek(std::span<const std::string> words, std::string_view long_name) const {
  std::optional<std::string> value;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string name = NameIn(words[i]);
    const Flag* flag = Find(name);
    if (flag == nullptr || flag->long_name != long_name) continue;
    const bool follows = i + 1 < words.size() && !IsFlag(words[i + 1]);
    value = name.size() < words[i].size() ? words[i].substr(name.size() + 1) : (follows ? words[i + 1] : "");
  }
  return value;
}

bool AsksForHelp(std::span<const std::string> words) {
  return std::ranges::any_of(words, [](const std::string& word) { return word == "-h" || word == "--help"; });
}

Given::Given(std::string command, FlagSet flags, std::span<const std::string> words,
             const std::function<void(const std::string&)>& explain)
    : command_(std::move(command)), flags_(flags) {
  while (!words.empty()) {
    const std::string name = NameIn(words[0]);
    const Flag* flag = flags_.Find(name);
    if (flag == nullptr) {
      if (explain) explain(name);
      Fail("{}: unknown argument '{}'; see opdiff {} --help", command_, name, command_.substr(0, command_.find(' ')));
    }
    words = words.subspan(Take(*flag, words));
  }
}

size_t Given::Take(const Flag& flag, std::span<const std::string> words) {
  const std::string name = NameIn(words[0]);
  if (flag.takes == Takes::kNotBuilt) {
    Fail("{}: {}{} is not supported; leave it out, or use msprobe itself for this", command_, name,
         name == flag.long_name ? "" : Format(" ({})", flag.long_name));
  }
  if (Has(flag.long_name) && (flag.long_name.ends_with("_mapping") || flag.long_name == "--config")) {
    Fail("{}: {} is given twice; put all the entries in one file", command_, name);
  }
  const bool attached = name.size() < words[0].size();
  if (attached && flag.takes == Takes::kNothing) Fail("{}: {} takes no value; write it alone", command_, name);
  std::string& value = values_[flag.long_name] = attached ? words[0].substr(name.size() + 1) : "";
  const size_t most = attached || flag.takes == Takes::kNothing ? 1 : (flag.takes == Takes::kWords ? words.size() : 2);
  size_t taken = 1;
  for (; taken < std::min(most, words.size()) && !IsFlag(words[taken]); ++taken) {
    value += (taken > 1 ? "," : "") + words[taken];
  }
  // An empty word is an unset variable in a script, and must not pass for a flag without a file.
  const bool needs_value = flag.takes == Takes::kValue || flag.takes == Takes::kWords || attached || taken > 1;
  if (value.empty() && needs_value) Fail("{}: {} needs a value after it", command_, name);
  return taken;
}

std::optional<std::string> Given::Find(std::string_view name) const {
  return Has(name) ? std::optional(values_.at(name)) : std::nullopt;
}

std::string Given::Required(std::string_view name, std::string_view usage) const {
  if (!Has(name)) Fail("{}: {} is missing; give {}", command_, Spelling(name), usage);
  return values_.at(name);
}

std::optional<int64_t> Given::Number(std::string_view name, int64_t least, int64_t most) const {
  if (!Has(name)) return std::nullopt;
  const std::optional<int64_t> number = ParseCount(values_.at(name));
  if (!number || *number < least || *number > most) {
    Fail("{}: {} {} is not a number from {} {}", command_, Spelling(name), values_.at(name), least,
         most == INT64_MAX ? "up" : Format("to {}", most));
  }
  return number;
}

size_t Given::Threads() const { return static_cast<size_t>(Number("--threads", 1, kMaxThreads).value_or(0)); }

void Given::Refuse(std::initializer_list<std::string_view> names, std::string_view why) const {
  for (const std::string_view name : names) {
    if (Has(name)) Fail("{}: {} {}; leave it out", command_, Spelling(name), why);
  }
}

}  // namespace opdiff
