#include "match/pairing.h"

#include <algorithm>
#include <map>

namespace opdiff {
namespace {

bool SameSlot(const Value& a, const Value& b) { return a.role == b.role && a.slot == b.slot; }

void PairBySlot(std::span<const Value> target, std::span<const Value> golden, std::vector<ValuePair>& pairs) {
  size_t same = 0;
  for (; same < std::min(target.size(), golden.size()) && SameSlot(target[same], golden[same]); ++same) {
    pairs.push_back({&target[same], &golden[same]});
  }
  std::multimap<std::pair<Role, std::string_view>, const Value*> waiting;
  for (const Value& value : golden.subspan(same)) waiting.insert({{value.role, value.slot}, &value});
  for (const Value& value : target.subspan(same)) {
    const auto found = waiting.lower_bound({value.role, value.slot});
    const bool paired = found != waiting.end() && SameSlot(*found->second, value);
    pairs.push_back({&value, paired ? found->second : nullptr});
    if (paired) waiting.erase(found);
  }
  const auto first_left = static_cast<ptrdiff_t>(pairs.size());
  for (const auto& [slot, value] : waiting) pairs.push_back({nullptr, value});
  std::sort(pairs.begin() + first_left, pairs.end(),
            [](const ValuePair& a, const ValuePair& b) { return a.golden->id < b.golden->id; });
}

}  // namespace

Pairing PairValues(const Run& target, const Run& golden, std::span<const Partner> partners) {
  Pairing pairing;
  pairing.ops.reserve(target.ops.size());
  pairing.values.reserve(target.value_count());
  const auto add = [&](const Operator* target_op, const Operator* golden_op, PairReason reason) {
    const auto first = static_cast<uint32_t>(pairing.values.size());
    const std::span<const Value> none;
    PairBySlot(target_op != nullptr ? target_op->values : none, golden_op != nullptr ? golden_op->values : none,
               pairing.values);
    pairing.ops.push_back({target_op, golden_op, first, static_cast<uint32_t>(pairing.values.size()) - first, reason});
  };
  std::vector<bool> taken(golden.ops.size());
  for (size_t index = 0; index < target.ops.size(); ++index) {
    const Partner partner = partners[index];
    if (partner.golden != kNoIndex) taken[partner.golden] = true;
    add(&target.ops[index], partner.golden == kNoIndex ? nullptr : &golden.ops[partner.golden], partner.reason);
  }
  for (size_t index = 0; index < golden.ops.size(); ++index) {
    if (!taken[index]) add(nullptr, &golden.ops[index], PairReason::kNone);
  }
  return pairing;
}

}  // namespace opdiff
