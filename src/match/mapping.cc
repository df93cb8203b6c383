#include "match/mapping.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// A file for another model misses on every line, and each search reads all names.
constexpr size_t kMaxSearches = 20;

void TrimCommonEnds(std::string_view& a, std::string_view& b) {
  const auto front = static_cast<size_t>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
  a.remove_prefix(front);
  b.remove_prefix(front);
  const auto back = static_cast<size_t>(std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
  a.remove_suffix(back);
  b.remove_suffix(back);
}

size_t EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 256;
  TrimCommonEnds(a, b);
  if (std::max(a.size(), b.size()) > kLongest) return std::max(a.size(), b.size());
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string NearestName(std::string_view wanted, const NameLister& names) {
  // Edit distance is too slow for a million names, so it only ranks those that share most of their two ends.
  constexpr size_t kShortlist = 1000;
  std::priority_queue<std::pair<size_t, std::string>> shortlist;
  names([&](std::string_view name) {
    std::string_view a = wanted;
    std::string_view b = name;
    TrimCommonEnds(a, b);
    const size_t differing = std::max(a.size(), b.size());
    if (name.empty() || (shortlist.size() == kShortlist && differing >= shortlist.top().first)) return;
    shortlist.emplace(differing, name);
    if (shortlist.size() > kShortlist) shortlist.pop();
  });
  std::string nearest;
  for (size_t least = SIZE_MAX; !shortlist.empty(); shortlist.pop()) {
    const size_t distance = EditDistance(wanted, shortlist.top().second);
    if (distance > least) continue;
    least = distance;
    nearest = shortlist.top().second;
  }
  return nearest;
}

void MappingFile::Miss(MappingEntry& entry, std::string_view side, std::string_view wanted, const NameLister& names) {
  if (entry.used || !entry.complaint.empty()) return;
  entry.complaint = Format("the {} has no {}", side, wanted);
  const std::string nearest = searches_++ < kMaxSearches ? NearestName(wanted, names) : "";
  entry.complaint += nearest.empty() ? "; correct or remove the entry" : "; the nearest name is " + nearest;
}

void MappingFile::AddWarnings(std::vector<std::string>& warnings) const {
  size_t count = 0;
  const auto warn = [&](const MappingEntry& entry) {
    if (entry.used || entry.complaint.empty() || ++count > kMaxSearches) return;
    warnings.push_back(Format("{}: line {}: matches nothing, as {}", path, entry.line, entry.complaint));
  };
  for (const MappingEntry& entry : entries) {
    warn(entry);
    std::for_each(entry.slots.begin(), entry.slots.end(), warn);
  }
  if (count <= kMaxSearches) return;
  warnings.push_back(Format("{}: has {} without a match; check that the file is for these two runs", path,
                            Counted(count - kMaxSearches, "more line")));
}

void Mappings::Warn(const std::string& warning) { AddMessages({warning}, warnings); }

std::vector<std::string> Mappings::AllWarnings() const {
  std::vector<std::string> all = warnings;
  for (const std::optional<MappingFile>* file : {&data, &cell, &api, &layer}) {
    if (file->has_value()) (*file)->AddWarnings(all);
  }
  return all;
}

}  // namespace opdiff
