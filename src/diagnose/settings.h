#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/measurements.h"
#include "run/sharding.h"

namespace opdiff {

// Limits that the user sets in place of the expected error. A tensor must meet all that are given.
struct Tolerance {
  std::string pattern;  // Empty for every operator.
  std::optional<double> relative_l2;
  std::optional<double> rtol;  // |target - golden| <= atol + rtol * |golden| for each element.
  std::optional<double> atol;
  std::optional<double> cosine;
  bool exact = false;
};

enum class Quantization : uint8_t { kNone, kInt8, kInt4, kFloat8 };

// What the user says about the judging. Nothing needs to be said.
struct Settings {
  std::vector<std::string> include;
  std::vector<std::string> ignore;
  std::vector<Tolerance> tolerances;      // The last that matches wins; one with a pattern beats one without.
  std::optional<Quantization> quantized;  // Nothing: find out from the weights.
  std::optional<DType> precision;         // What the target computes in, where its tensors are stored wider.
  std::vector<std::string> explain;
  ShardSettings sharding;
};

// Whether the pattern, with its * and ?, spells whole dot-separated parts of the name: "mlp", "layers.3",
// "layers.*.Linear".
bool Matches(std::string_view pattern, std::string_view name);

// The settings as they fall on Pairing::ops. A pattern that matches a module covers what it encloses.
class Selection {
 public:
  Selection(const Settings& settings, const MeasuredRuns& runs);

  bool Ignored(size_t op) const { return !ignored_.empty() && ignored_[op]; }
  // Null where the expected error applies.
  const Tolerance* ToleranceOf(size_t op) const { return tolerances_.empty() ? nullptr : tolerances_[op]; }
  const std::vector<std::string>& matched_patterns() const { return matched_; }

 private:
  std::vector<bool> Covered(const std::string& pattern, const MeasuredRuns& runs);

  std::vector<bool> ignored_;
  std::vector<const Tolerance*> tolerances_;
  std::vector<std::string> matched_;
};

// The elements that miss its rtol and atol, or differ in a bit.
uint64_t CountOutside(const MeasuredRuns& runs, const ValuePair& pair, const Metrics& metrics,
                      const Tolerance& tolerance);
// How a compared pair of tensors misses the tolerance; nothing if it meets it.
std::optional<std::string> MissedTolerance(const MeasuredRuns& runs, uint64_t outside, size_t pair_index,
                                           const Tolerance& tolerance);

}  // namespace opdiff
