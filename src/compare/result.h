#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "judge/ranks/across.h"
#include "models/quality.h"
#include "run/sharding.h"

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

// Why one operator was passed, blamed or left unpaired.
struct Explained {
  struct Line {
    std::string label;
    Assessment assessment;
    double error = kUnknown;
    std::optional<Replay> replay;
    std::string skip_reason;
    std::string layout;  // How it was joined, if it was.
    std::string edge;    // The name of Assessment::edge.
  };

  RunId run;
  std::string op;
  bool in_target = true;
  PairReason pairing = PairReason::kNone;
  std::vector<std::string> golden_ops;
  std::vector<Line> lines;
};

// How much of a run without a golden was computed again.
struct Checked {
  uint64_t replayed = 0;  // Operators, by a formula.
  KernelChecks kernels;   // Without its trials.

  void Add(const Checked& more) {
    replayed += more.replayed;
    kernels.calls += more.kernels.calls;
    kernels.checked += more.kernels.checked;
    for (const auto& [kernel, calls] : more.kernels.unchecked) kernels.unchecked[kernel] += calls;
  }
  double Share() const { return kernels.calls == 0 ? 0 : kernels.checked / static_cast<double>(kernels.calls); }
};

// All that a comparison found, over all steps and ranks. It does not grow with the length of the runs.
struct Result {
  static constexpr size_t kExplainedKept = 12;

  Verdict verdict = Verdict::kIncomplete;
  Counts counts;
  std::vector<Finding> findings;
  std::vector<std::string> gaps;  // What went unchecked. With any, the verdict is kDifferent or kIncomplete.
  std::vector<std::string> warnings;
  std::vector<Explained> explained;
  uint64_t unexplained = 0;         // Further operators that --explain matched.
  ModelQuality models;              // Empty unless two models were run.
  std::vector<RankLayout> layouts;  // Of the sides whose ranks were joined.
  RankMap rank_map;
  std::vector<Revision> revisions;
  std::string pairs;  // The text of pairs.yaml, for the first runs that are of two implementations.

  uint64_t runs = 0;
  uint64_t operators = 0;   // That had a tensor compared.
  uint64_t inheriting = 0;  // Operators that are beyond rounding because of a finding.
  bool loose = true;        // Every operator is just a saved tensor.
  bool identical = true;
  Detail basis = Detail::kElements;  // The least over all runs.
  std::optional<DType> precision;
  bool quantized = false;
  bool by_tolerance = false;  // The user's limits stood in for every expected error.
  double largest_error = 0;   // Of those that rounding explains.
  std::string largest_error_tensor;
  std::optional<Checked> checked;  // Only if there is no golden.
};

}  // namespace opdiff
