#include "compare/hint_use.h"

#include <algorithm>

#include "base/text.h"
#include "match/mapping.h"

namespace opdiff {

void HintUse::Add(const HintUse& later) {
  AddMessages(later.warnings, warnings);
  for (size_t file = 0; file < later.listings.size(); ++file) {
    if (file == listings.size()) listings.push_back(later.listings[file]);
    const std::vector<Entry>& more = later.listings[file].entries;
    for (size_t index = 0; index < std::min(more.size(), listings[file].entries.size()); ++index) {
      Entry& entry = listings[file].entries[index];
      entry.used = entry.used || more[index].used;
      if (entry.complaint.empty()) entry.complaint = more[index].complaint;
    }
  }
}

std::vector<std::string> HintUse::AllWarnings() const {
  std::vector<std::string> all = warnings;
  for (const Listing& listing : listings) {
    MappingFile file;
    file.path = listing.path;
    for (const Entry& entry : listing.entries)
      file.entries.push_back({.line = entry.line, .used = entry.used, .complaint = entry.complaint});
    file.AddWarnings(all);
  }
  return all;
}

}  // namespace opdiff
