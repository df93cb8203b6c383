#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Command lines as Python's argparse reads them, which CLI11 cannot: it refuses names such as -tp.
namespace opdiff {

enum class Takes : uint8_t {
  kNothing,
  kValue,
  kValueOrEmpty,  // An empty value is the flag's default, so the flag counts as not given.
  kOptionalValue,
  kWords,  // One or more, which are joined by commas.
};

struct Flag {
  std::string_view short_name;  // May be empty.
  std::string_view long_name;
  Takes takes;
  unsigned syntax;                   // The command lines that have it, as bits.
  std::string_view when_alone = {};  // What kOptionalValue takes if no value follows.

  std::string_view Spelling() const { return short_name.empty() ? long_name : short_name; }
};

// The flags of one command line.
struct FlagSet {
  std::span<const Flag> table;
  unsigned syntax;

  // Also accepts the start of a name where only one flag has it.
  const Flag* Find(std::string_view name) const;
  // Takes apart what argparse lets one word hold: "-sc" is "-s" and "-c", and "-oout" is "-o=out".
  std::vector<std::string> Separated(std::span<const std::string> words) const;
  // The value, or an empty text, if the words have the flag. It checks nothing.
  std::optional<std::string> Peek(std::span<const std::string> typed, std::string_view long_name) const;
};

bool AsksForHelp(std::span<const std::string> words);

// The flags that were given, by their long names. The last of a name counts, but no file of pairings or matrices is
// dropped that way.
class Given {
 public:
  // `command` is such as "msprobe compare". For an unknown flag, `explain` may throw a better message than ours.
  Given(std::string command, FlagSet flags, std::span<const std::string> typed,
        const std::function<void(const std::string& name)>& explain = {});

  const std::string& command() const { return command_; }
  std::string_view Spelling(std::string_view name) const { return flags_.Find(name)->Spelling(); }

  bool Has(std::string_view name) const { return values_.contains(name); }
  std::optional<std::string> Find(std::string_view name) const;
  std::string Required(std::string_view name, std::string_view usage) const;
  // Throws unless it is a whole number in that range.
  std::optional<int64_t> Number(std::string_view name, int64_t least, int64_t most = INT64_MAX) const;
  // --threads, or 0.
  size_t Threads() const;

  // Throws if any of the flags was given. `why` follows its name, as in "has no effect with -op".
  void Refuse(std::initializer_list<std::string_view> names, std::string_view why) const;

 private:
  // Returns how many words the flag takes up.
  size_t Take(const Flag& flag, std::span<const std::string> words);

  std::string command_;
  FlagSet flags_;
  std::map<std::string_view, std::string> values_;
};

}  // namespace opdiff
