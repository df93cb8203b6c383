// A file of raw numbers says neither its type nor its shape. A tensor of the same name gives the shape, and then the
// file's size gives the type: logits.bin with 1,024 bytes, beside the float32 [8, 32] of logits.npy, is such a tensor
// too.

#pragma once

#include <functional>

#include "read/source.h"

namespace opdiff {

// As FindRuns, but raw files among loose tensors are read where a tensor of the same name settles what they hold. That
// one is sought in the same folder, and then in the source that `other` gives. Both may throw Error.
Source FindRunsWithRawFiles(const Path& path, const std::function<Source()>& other);

}  // namespace opdiff
