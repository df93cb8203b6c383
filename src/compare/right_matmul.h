#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "compare/product.h"
#include "match/mapping.h"
#include "run/run.h"

namespace opdiff {

// Undoes the rotation that a model was given before it was quantized: a listed tensor x reads as x @ matrix,
// matrix @ x or left @ x @ right. docs/mapping.md shows the file.
class RightMatmul {
 public:
  // Reads the file and its matrices; an empty path lists nothing. Throws Error.
  explicit RightMatmul(const Path& path);

  // A tensor that does not fit its matrix stays as it is, with a warning in its run.
  void Apply(Run& target, Run& golden);
  // One for each listed tensor that no run has had.
  std::vector<std::string> Warnings() const;
  std::vector<const MappingFile*> Files() const;
  const std::vector<Path>& matrix_paths() const { return matrix_paths_; }

 private:
  // The tensors of one run that have a matrix in one place.
  struct Listing {
    bool of_target = false;
    Multiplier::Place place = Multiplier::Place::kLeft;
    MappingFile file;  // An entry's `target` is the tensor, its `golden` the matrix.
    std::vector<std::shared_ptr<const Multiplier>> matrices;  // By entry.
  };

  static void Apply(Listing& listing, Run& run);

  // Left first: a left product passes over its operand many times, so that should not be a product itself.
  std::vector<Listing> listings_;
  std::vector<Path> matrix_paths_;
};

}  // namespace opdiff
