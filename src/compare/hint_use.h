#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace opdiff {

// What runs made of the files that give hints. An entry is a mistake only if no run of all uses it.
struct HintUse {
  struct Entry {
    uint64_t line = 0;
    bool used = false;
    std::string complaint;
  };
  struct Listing {
    std::string path;
    std::vector<Entry> entries;
  };

  std::vector<std::string> warnings;
  std::vector<Listing> listings;

  // `later` is of the same files.
  void Add(const HintUse& later);
  // Those above, and one for each entry that matched nothing.
  std::vector<std::string> AllWarnings() const;
};

}  // namespace opdiff
