#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

enum class Verdict : uint8_t { kIdentical, kRounding, kDifferent, kIncomplete };

// Of tensors.
struct Counts {
  uint64_t compared = 0;
  uint64_t not_compared = 0;
  uint64_t ignored = 0;
  uint64_t target_only = 0;
  uint64_t golden_only = 0;
};

// All that a comparison found, over all steps and ranks. Its size does not grow with the runs.
struct Result {
  Verdict verdict = Verdict::kIncomplete;
  Counts counts;
  std::vector<Finding> findings;
  std::vector<std::string> gaps;  // What went unchecked. With any, the verdict is kDifferent or kIncomplete.
  std::vector<std::string> warnings;

  uint64_t runs = 0;
  uint64_t operators = 0;   // That had a tensor compared.
  uint64_t inheriting = 0;  // Operators that are beyond rounding because of a finding.
  bool loose = true;        // Every operator is just a saved tensor.
  bool identical = true;
  Detail basis = Detail::kElements;  // The least over all runs.
  std::optional<DType> precision;
  double largest_error = 0;  // Of those that rounding explains.
  std::string largest_error_tensor;
};

}  // namespace opdiff
