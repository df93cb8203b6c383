#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compare/compare.h"
#include "compare/right_matmul.h"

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

// The mappings and matrices that the user gave. They note their use, so each unit of work takes a copy.
class HintFiles {
 public:
  // Throws Error.
  explicit HintFiles(const CompareOptions& options);

  // They refer to this object.
  Stages MakeStages();
  HintUse Use() const;
  const RightMatmul& matmul() const { return matmul_; }

 private:
  Mappings mappings_;
  RightMatmul matmul_;
  Stages::Checkpoints checkpoints_;
  GraphPaths graphs_;
  std::optional<port::Job> port_;
};

}  // namespace opdiff
