#pragma once

#include "read/source.h"

namespace opdiff {

// opdiff.record writes a folder for each step and rank, with an index and safetensors files. docs/formats.md
// describes them.
std::shared_ptr<const Reader> RecordingReader();

// The whole records before any damage are kept, and the damage becomes a gap. Throws Error if there are none.
Run ReadRecording(const Path& index, const ReadOptions& options = {}, Progress* progress = nullptr,
                  WorkerPool* pool = nullptr);

}  // namespace opdiff
