#pragma once

#include <optional>

#include "read/source.h"

namespace opdiff::ascend {

// The runs in a folder of dumps, or at any level of <time>/<device>/<model>/<model id>/<run index>/. A device is a
// rank and a run index a step; the folders of a model's subgraphs are parts of one run. Eager calls lie in the device's
// own folder, and are a run without a step. TorchAir puts worldsize<N>_global_rank<R>/ above the time, and R is then
// the rank. Nothing if there is no dump, or only .npy files. Throws Error if there are those of several times, or some
// outside the tree.
std::optional<Source> FindDumpRuns(const Path& folder);

// Nothing unless the file is named as a dump, or has a dump's content.
std::optional<Source> FindDumpFile(const Path& file);

}  // namespace opdiff::ascend
