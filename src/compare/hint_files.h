#pragma once

#include "compare/compare.h"
#include "compare/hint_use.h"
#include "compare/right_matmul.h"

namespace opdiff {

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
  GraphPaths graphs_;
};

}  // namespace opdiff
