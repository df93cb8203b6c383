#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "opdiff/error.h"

namespace opdiff {

// What a comparison found. Members mean what the keys of summary.json do. Later versions add members only at the end
// of a struct, and change none.
struct Comparison {
  struct Options {
    int threads = 0;                 // 0 for all cores.
    std::filesystem::path settings;  // A YAML file, as for --settings; empty for none.
    std::filesystem::path output;    // A folder for the files of -o; empty to write nothing.
  };

  enum class Verdict { kIdentical, kRounding, kDifferent, kIncomplete };

  // Of tensors.
  struct Counts {
    uint64_t compared = 0;
    uint64_t not_compared = 0;
    uint64_t target_only = 0;
    uint64_t golden_only = 0;
    uint64_t ignored = 0;
  };

  struct Finding {
    std::string op;
    std::vector<std::string> golden_ops;
    std::string tensor;
    std::optional<int64_t> step;
    std::optional<int64_t> rank;
    std::string pattern;
    double error = 0;  // Relative L2, as is the next; NaN where it is not known.
    double expected_error = 0;
    std::string explanation;
  };

  Verdict verdict = Verdict::kIncomplete;
  Counts counts;
  std::vector<Finding> findings;  // One for each independent fault, the first cause first.
  std::vector<std::string> warnings;
  std::string screen;        // The verdict and findings as the command prints them, without colour.
  std::string summary_json;  // The text of summary.json, which has further keys.
};

// Does what `opdiff TARGET GOLDEN` does, but prints nothing. Throws Error where the command would give no verdict.
__attribute__((visibility("default"))) Comparison ComparePaths(const std::filesystem::path& target,
                                                               const std::filesystem::path& golden,
                                                               const Comparison::Options& options = {});

}  // namespace opdiff
