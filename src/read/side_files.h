#pragma once

#include <string_view>

#include "base/file.h"

// Tells which of the files beside a run's tensors could hold results too.
namespace opdiff {

// Whether the name alone says that it holds none: a README, a tokenizer, a log, source code, a configuration.
bool NamesNoResults(const Path& path);

// For a file that is no tensor file and whose name says nothing. Binary files could, and texts that hold computed
// numbers. Beside a model's weights or operator dumps, JSON and pictures only describe the model.
bool CouldHoldResults(const Path& path, bool beside_model);

}  // namespace opdiff
