#pragma once

#include <unordered_set>
#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

struct Item;

// What a recording's producer edges add to the order of operators. It knows nothing of a run without them.
class Lineage {
 public:
  Lineage(const MeasuredRuns& runs, const Diagnosis& diagnosis);

  // Notes an output that is sound, and was computed from sound values alone.
  void Clear(const Item& output);

  // The assessment of a cleared output that this input is, unchanged. No finding accounts for its error.
  const Assessment* ClearedSource(const Item& input) const;
  // Whether the target's tensor was sound when it was made and has changed since, while the golden's has not.
  bool Altered(const Item& input) const;

 private:
  const ValuePair* Source(const Item& input) const;

  const MeasuredRuns& runs_;
  const Diagnosis& diagnosis_;
  std::vector<const ValuePair*> pairs_;  // By the target's value. Empty without edges.
  // By Item::Identity, since a module's result is often that of its last call.
  std::unordered_set<uint64_t> cleared_;
};

}  // namespace opdiff
