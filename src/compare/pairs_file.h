// pairs.yaml lists which tensors of two implementations pair. -o writes it, and --pairs reads it back.

#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "port/pairs.h"

namespace opdiff {

std::string RenderPairs(const port::Port& port);

// Throws Error with the line and the fix.
std::vector<port::GivenPair> ReadPairs(const Path& path);

}  // namespace opdiff
