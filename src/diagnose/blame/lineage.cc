#include "diagnose/blame/lineage.h"

#include <algorithm>
#include <cmath>

#include "diagnose/blame/ledger.h"

namespace opdiff {
namespace {

// The same elements in another order may give another sum.
bool SameStatistics(const Value& a, const Value& b) {
  constexpr double kReordering = 1e-5;
  const double norm = a.statistics[kNorm].Number().value_or(0);
  return a.HasStatistics() && a.elements() == b.elements() && a.statistics[kMax] == b.statistics[kMax] &&
         a.statistics[kMin] == b.statistics[kMin] &&
         std::abs(b.statistics[kNorm].Number().value_or(0) - norm) <= kReordering * norm;
}

}  // namespace

Lineage::Lineage(const MeasuredRuns& runs, const Diagnosis& diagnosis) : runs_(runs), diagnosis_(diagnosis) {
  const auto has_edge = [](const ValuePair& pair) { return pair.Whole() && pair.target->producer != kNoIndex; };
  if (runs.target.has_edges || std::ranges::none_of(runs.pairing.values, has_edge)) return;
  pairs_.resize(runs.target.value_count());
  for (const ValuePair& pair : runs.pairing.values) {
    if (pair.Whole()) pairs_[pair.target->id] = &pair;
  }
}

void Lineage::Clear(const Item& output) {
  // Statistics scatter too much for a limit that is taken from one path.
  if (!pairs_.empty() && output.difference.metrics != nullptr) cleared_.insert(output.Identity());
}

const ValuePair* Lineage::Source(const Item& input) const {
  const uint32_t producer = input.value().producer;
  return producer < pairs_.size() ? pairs_[producer] : nullptr;
}

const Assessment* Lineage::ClearedSource(const Item& input) const {
  const ValuePair* source = Source(input);
  if (source == nullptr || !cleared_.contains(input.Identity())) return nullptr;
  const Item made(runs_, *source);
  return made.Identity() == input.Identity() && IsSound(diagnosis_.values[made.index]) ? &diagnosis_.values[made.index]
                                                                                       : nullptr;
}

bool Lineage::Altered(const Item& input) const {
  const ValuePair* source = Source(input);
  if (source == nullptr) return false;
  const Item made(runs_, *source);
  return IsSound(diagnosis_.values[made.index]) && !(input.difference.error <= 3 * made.difference.error) &&
         SameStatistics(*source->golden, *input.pair.golden);
}

}  // namespace opdiff
