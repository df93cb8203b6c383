#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "run/run.h"

namespace opdiff {

// Messages in the order of their coming, each once. Hundreds of ranks tend to say the same but for their numbers, which
// would push what only one says off the screen. So once a few runs have said the like, the rest go to the end.
class MessageList {
 public:
  bool empty() const { return seen_.empty(); }

  void Add(const std::string& message);
  void AddOfRun(const RunId& run, const std::vector<std::string>& messages);
  std::vector<std::string> Take() &&;

 private:
  std::vector<std::string> first_;
  std::vector<std::string> last_;
  std::unordered_set<std::string> seen_;
  std::unordered_map<std::string, uint64_t> runs_by_words_;
};

}  // namespace opdiff
