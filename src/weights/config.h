// Reads the settings of a model that change its results, as transformers' config.json and GGUF's keys spell them.

#pragma once

#include "base/metadata.h"
#include "run/run.h"

namespace opdiff::weights {

// A setting that is missing or empty here is one that the checkpoint says nothing of.
using Settings = Metadata;

// With `assumes`, a key that config.json lacks has the value that most models take without it. GGUF's always do.
Settings ReadSettings(const Run& run, bool assumes);

}  // namespace opdiff::weights
