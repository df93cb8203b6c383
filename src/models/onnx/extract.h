#pragma once

#include <string>

#include "models/onnx/paired.h"
#include "models/options.h"

namespace opdiff {

// Throws Error unless the folder of --extract can be written without replacing an input.
void CheckExtractFolder(const Path& target, const Path& golden, const ModelOptions& options);

// Saves the region that makes a paired tensor as target.onnx, the golden's as golden.onnx, both with their weights, and
// what the golden's was fed as input_<i>.npy. Returns the command that compares the two. Throws Error.
std::string ExtractRegion(const PairedGraphs& graphs, const std::string& tensor, const Path& folder);

}  // namespace opdiff
