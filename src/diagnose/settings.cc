#include "diagnose/settings.h"

#include <algorithm>

namespace opdiff {
namespace {

// Whether the pattern spells the start of the text, up to a dot, a slash or the end. It backtracks to the last star
// only.
bool MatchesStart(std::string_view pattern, std::string_view text) {
  size_t p = 0;
  size_t t = 0;
  size_t star = std::string_view::npos;
  size_t star_text = 0;
  while (p < pattern.size() || (t < text.size() && text[t] != '.' && text[t] != '/')) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = ++p;
      star_text = t;
    } else if (p < pattern.size() && t < text.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (star != std::string_view::npos && star_text < text.size()) {
      p = star;
      t = ++star_text;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

bool Matches(std::string_view pattern, std::string_view name) {
  while (!MatchesStart(pattern, name)) {
    const size_t dot = name.find_first_of("./");
    if (dot == std::string_view::npos) return false;
    name.remove_prefix(dot + 1);
  }
  return true;
}

std::vector<bool> Selection::Covered(const std::string& pattern, const MeasuredRuns& runs) {
  std::vector<bool> covered(runs.pairing.ops.size(), pattern.empty());
  if (pattern.empty()) return covered;
  for (const Run* run : {&runs.target, &runs.golden}) {
    std::vector<bool> named(run->ops.size());
    for (size_t op = 0; op < named.size(); ++op) {
      const auto matches = [&](std::string_view name) { return Matches(pattern, name); };
      named[op] = matches(run->ops[op].name) ||
                  (op < run->originals.size() && std::ranges::any_of(run->originals[op], matches));
    }
    for (size_t index = 0; index < covered.size(); ++index) {
      const OpPair& pair = runs.pairing.ops[index];
      if ((pair.target != nullptr) != (run == &runs.target)) continue;
      for (auto op = static_cast<uint32_t>(&pair.Either() - run->ops.data()); op != kNoIndex && !covered[index];
           op = run->ops[op].parent) {
        covered[index] = named[op];
      }
    }
  }
  if (std::find(covered.begin(), covered.end(), true) != covered.end()) matched_.push_back(pattern);
  return covered;
}

Selection::Selection(const Settings& settings, const MeasuredRuns& runs) {
  const auto set_where = [&](const std::string& pattern, auto& items, auto value) {
    const std::vector<bool> covered = Covered(pattern, runs);
    for (size_t op = 0; op < covered.size(); ++op) {
      if (covered[op]) items[op] = value;
    }
  };
  if (!settings.include.empty() || !settings.ignore.empty())
    ignored_.assign(runs.pairing.ops.size(), !settings.include.empty());
  for (const std::string& pattern : settings.include) set_where(pattern, ignored_, false);
  for (const std::string& pattern : settings.ignore) set_where(pattern, ignored_, true);
  if (!settings.tolerances.empty()) tolerances_.resize(runs.pairing.ops.size());
  for (const bool general : {true, false}) {
    for (const Tolerance& tolerance : settings.tolerances) {
      if (tolerance.pattern.empty() == general) set_where(tolerance.pattern, tolerances_, &tolerance);
    }
  }
}

}  // namespace opdiff
