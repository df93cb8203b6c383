#pragma once

#include "read/framework_dump.h"

namespace opdiff {

// opdiff.record writes a folder for each step and rank, with this index and safetensors files. docs/formats.md
// describes them.
inline constexpr std::string_view kRecordingIndex = "recording.json";

// Whether a file has the name or the first bytes of an index.
bool IsRecordingIndex(const Path& file);

// Whether a file has the name that the recorder gives to one with tensors.
bool IsRecordedTensorFile(std::string_view name);

// The whole records before any damage are kept, and the damage becomes a gap. Throws Error if there are none.
Run ReadRecording(const Path& index, const ReadOptions& options = {}, Progress* progress = nullptr);

}  // namespace opdiff
