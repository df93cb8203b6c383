#pragma once

#include <optional>
#include <string>

#include "base/file.h"

// Names the formats that people have and opdiff does not read as tensors, each with a remedy. Ask only about what no
// reader has taken, since a suffix is enough for some.
namespace opdiff {

// A whole message, such as "m.tflite: is a TFLite model, which opdiff does not read; save ...". The path may be a
// file, a folder, or the prefix by which TensorFlow names a checkpoint.
std::optional<std::string> DescribeForeign(const Path& path);

// These throw that message as Error, if there is one.
void RefuseIfForeign(const Path& path);
void RefuseIfForeign(const ByteSource& source);

}  // namespace opdiff
