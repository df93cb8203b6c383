// What Polygraphy writes for --save-outputs and --save-inputs:
//
//   {"lst": [[RUNNER, [{"outputs": {NAME: {"values": ARRAY}}}, ...]], ...]}     and     [{NAME: ARRAY}, ...]
//
// The inner list has an item for each iteration. An ARRAY is {"array": TEXT} or {"tensor": TEXT}, where the text is a
// whole .npy, .npz or .pt file in base64. A folder has a file for each iteration, and there inputs lack their list.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/tensors/tensor_file.h"

namespace opdiff::polygraphy {

struct Runner {
  std::string name;                 // Empty for inputs.
  std::vector<NamedTensor> arrays;  // In the file's order.
};

// The runners of one iteration. There is at least one, and it has an array.
using Iteration = std::vector<Runner>;

// Whether a file starts as Polygraphy's do, or a folder holds such files under the names that it gives them.
bool IsSaved(const Path& path);

// Whether it is named as an iteration's file in a folder is: 0000000003.json.
bool NamesIteration(const Path& file);

// Both give at least one iteration, and read no element. They throw Error.
std::vector<Iteration> ReadSaved(const std::shared_ptr<const ByteSource>& source);
std::vector<Iteration> ReadSaved(const Path& path);

}  // namespace opdiff::polygraphy
