#pragma once

#include <string_view>

#include "base/file.h"

// Tells which of the files beside a run's tensors could hold results too.
namespace opdiff {

// A file with such a name counts even if it is damaged, so that it is reported.
bool HasTensorSuffix(const Path& path);

// Whether the name says that it holds tensors or raw numbers.
bool NamesNumbers(const Path& path);

// Whether the name says that it holds none, whatever is in it: documents, source code, a trainer's own files, and ours.
bool NamesNoResults(const Path& path);

// For any other file that is no tensor file. Binary files could, and texts with computed numbers unless they are named
// as a log, a tokenizer or a configuration is. Beside a model's weights or operator dumps, pictures and a few numbers
// only describe the model.
bool CouldHoldResults(const Path& path, bool beside_model);

}  // namespace opdiff
