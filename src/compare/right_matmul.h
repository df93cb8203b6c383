#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "match/mapping.h"
#include "run/run.h"
#include "tensor/product.h"

namespace opdiff {

// Undoes the rotation that a model was given before it was quantized: a listed tensor x reads as x @ matrix.
//
//   mode: right_matmul
//   target_tensor_map:
//     rotation.npy: [Module.fc.Linear.forward.0.output.0.pt]
//   golden_tensor_map: {}
class RightMatmul {
 public:
  // Reads the file and its matrices; an empty path lists nothing. Throws Error.
  explicit RightMatmul(const Path& path);

  // A tensor that does not fit its matrix stays as it is, with a warning in its run.
  void Apply(Run& target, Run& golden);
  // One for each listed tensor that no run has had.
  std::vector<std::string> Warnings() const;

 private:
  struct Side {
    MappingFile file;  // An entry's `target` is the tensor, its `golden` the matrix.
    std::vector<std::shared_ptr<const RightFactor>> matrices;  // By entry.
  };

  static void Apply(Side& side, std::string_view side_name, Run& run);

  Side target_;
  Side golden_;
};

}  // namespace opdiff
