#pragma once

#include <memory>
#include <span>

#include "parts/part_file.h"

namespace opdiff {

// The parts that make up one comparison.
struct RollCall {
  std::vector<std::unique_ptr<PartReader>> parts;  // By index, each once. Never empty.
  std::vector<std::string> gaps;                   // One for each file that was left out, and one for all that lack.
};

// Each path is a part, or a folder of parts. Where they are of several jobs, the one with the most parts counts.
// Throws Error if no part is sound.
RollCall CallRoll(std::span<const Path> paths, WorkerPool& pool);

}  // namespace opdiff
