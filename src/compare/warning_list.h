#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "run/run.h"

namespace opdiff {

// Warnings in the order of their coming, each once. Hundreds of ranks tend to say the same but for their numbers, which
// would bury what only one says.
class WarningList {
 public:
  void Add(const std::string& warning);
  // Where a few runs have said the like, the rest are only counted.
  void AddOfRun(const RunId& run, const std::vector<std::string>& warnings);
  std::vector<std::string> Take() &&;

 private:
  struct Alike {
    uint64_t runs = 0;
    size_t last = 0;  // Of those that are kept.
  };

  std::vector<std::string> kept_;
  std::unordered_set<std::string> seen_;
  std::unordered_map<std::string, Alike> alike_;  // By their words.
};

}  // namespace opdiff
