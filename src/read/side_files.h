#pragma once

#include <string_view>

#include "base/file.h"

// Tells which of the files beside a run's tensors could hold results too.
namespace opdiff {

// Whether the name says that it holds none, whatever is in it: documents, source code, a trainer's own files, and ours.
bool NamesNoResults(const Path& path);

// For any other file that is no tensor file. Binary files could, and texts with computed numbers unless they are named
// as a log, a tokenizer or a configuration is. Beside a model's weights or operator dumps, pictures and a few numbers
// only describe the model.
bool CouldHoldResults(const Path& path, bool beside_model);

}  // namespace opdiff
