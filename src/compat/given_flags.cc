#include "compat/given_flags.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/worker_pool.h"

namespace opdiff {
namespace {

std::string NameIn(const std::string& word) { return word.starts_with('-') ? word.substr(0, word.find('=')) : word; }

// A negative number is a value.
bool IsFlag(std::string_view word) { return word.starts_with('-') && !ParseCount(word.substr(1)); }

// A flag of another command line gets its own message, so it is not read as a spelling of one of these.
bool IsListed(std::span<const Flag> table, std::string_view name) {
  return std::ranges::any_of(table,
                             [&](const Flag& flag) { return name == flag.short_name || name == flag.long_name; });
}

}  // namespace

const Flag* FlagSet::Find(std::string_view name) const {
  std::map<std::string_view, const Flag*> started;
  for (const Flag& flag : table) {
    if ((flag.syntax & syntax) == 0) continue;
    if (!name.empty() && (name == flag.short_name || name == flag.long_name)) return &flag;
    if (name.size() > 2 && (flag.long_name.starts_with(name) || flag.short_name.starts_with(name)))
      started[flag.long_name] = &flag;
  }
  return started.size() == 1 && (name.starts_with("--") || !IsListed(table, name)) ? started.begin()->second : nullptr;
}

std::vector<std::string> FlagSet::Separated(std::span<const std::string> words) const {
  std::vector<std::string> separated;
  for (const std::string& word : words) {
    std::vector<std::string> parts;
    size_t at = 1;
    // "-outt" is a slip for "-out", and not "-o utt".
    const auto starts_word = [&](const Flag& flag) {
      return (flag.syntax & syntax) != 0 && flag.Spelling().size() > 2 && word.starts_with(flag.Spelling());
    };
    const bool may_be_joined = IsFlag(word) && Find(NameIn(word)) == nullptr && !IsListed(table, NameIn(word)) &&
                               std::ranges::none_of(table, starts_word);
    while (may_be_joined && at < word.size()) {
      const std::string letter = {'-', word[at]};
      const Flag* flag = Find(letter);
      if (flag == nullptr) break;
      const bool takes_rest = flag->takes != Takes::kNothing && at + 1 < word.size();
      parts.push_back(takes_rest ? letter + '=' + word.substr(at + 1) : letter);
      at = takes_rest ? word.size() : at + 1;
    }
    if (parts.empty() || at < word.size()) parts = {word};
    separated.insert(separated.end(), parts.begin(), parts.end());
  }
  return separated;
}

std::optional<std::string> FlagSet::Peek(std::span<const std::string> typed, std::string_view long_name) const {
  const std::vector<std::string> words = Separated(typed);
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

Given::Given(std::string command, FlagSet flags, std::span<const std::string> typed,
             const std::function<void(const std::string&)>& explain)
    : command_(std::move(command)), flags_(flags) {
  const std::vector<std::string> separated = flags_.Separated(typed);
  for (std::span<const std::string> words = separated; !words.empty();) {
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
  if (!value.empty() || flag.takes == Takes::kNothing) return taken;
  // An empty word is an unset variable in a script, and must not pass for a flag without a file.
  const bool alone = !attached && taken == 1;
  if (flag.takes != (alone ? Takes::kOptionalValue : Takes::kValueOrEmpty))
    Fail("{}: {} needs a value after it", command_, name);
  if (alone) {
    value = flag.when_alone;
  } else {
    values_.erase(flag.long_name);
  }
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
