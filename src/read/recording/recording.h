#pragma once

#include <array>
#include <span>

#include "read/source.h"

namespace opdiff {

// The largest value, the least, the sum and the sum of squares, which is NaN if any value is. The recorder takes its
// statistics from this: it reads memory once where PyTorch reads it three times, and memory sets the pace.
std::array<double, 4> SummarizeFloats(std::span<const float> values);

// opdiff.record writes a folder for each step and rank, with an index and safetensors files. docs/formats.md
// describes them.
std::shared_ptr<const Reader> RecordingReader();

// The whole records before any damage are kept, and the damage becomes a gap. Throws Error if there are none.
Run ReadRecording(const Path& index, const ReadOptions& options = {}, Progress* progress = nullptr,
                  WorkerPool* pool = nullptr);

}  // namespace opdiff
