#include <set>

#include "match/graph_edges.h"
#include "match/graph_match.h"

namespace opdiff {
namespace {

class Counterparts {
 public:
  Counterparts(const Run& golden, const GraphPartners& partners)
      : golden_(golden), edges_(golden), paired_(golden.value_count()), covered_(golden.ops.size()) {
    for (const Value* partner : partners) {
      if (partner != nullptr) paired_[partner->id] = true;
    }
  }

  bool Covered(size_t op) const { return covered_[op]; }

  // Those that only work out a shape for another are covered, but not listed.
  void Add(const Value& partner, std::set<uint32_t>& listed) {
    std::vector<std::pair<const Value*, bool>> pending = {{&partner, true}};
    std::set<std::pair<uint32_t, bool>> seen;
    while (!pending.empty()) {
      const auto [value, list] = pending.back();
      pending.pop_back();
      if (!seen.emplace(value->op, list).second) continue;
      covered_[value->op] = true;
      if (list) listed.insert(value->op);
      const std::vector<const Value*> inputs = edges_.InputsOf(golden_.OperatorOf(*value));
      for (const Value* input : inputs) {
        if (!paired_[input->id]) pending.emplace_back(input, list && (input == inputs[0] || !HoldsIntegers(*input)));
      }
    }
  }

 private:
  const Run& golden_;
  GraphEdges edges_;
  std::vector<bool> paired_;
  std::vector<bool> covered_;
};

}  // namespace

Pairing PairGraphs(const Run& target, const Run& golden, const GraphPartners& partners) {
  Pairing pairing;
  Counterparts counterparts(golden, partners);
  const auto begin = [&](const Operator* own, const Operator* other, size_t values) -> OpPair& {
    return pairing.ops.emplace_back(
        OpPair{own, other, static_cast<uint32_t>(pairing.values.size()), static_cast<uint32_t>(values)});
  };
  for (const Operator& op : target.ops) {
    OpPair& pair = begin(&op, nullptr, op.values.size());
    std::set<uint32_t> listed;
    for (const Value& value : op.values) {
      const Value* partner = partners[value.id];
      pairing.values.push_back({&value, partner});
      if (partner == nullptr) continue;
      if (pair.golden == nullptr) pair.golden = &golden.OperatorOf(*partner);
      pair.reason = PairReason::kOrigin;
      counterparts.Add(*partner, listed);
    }
    std::vector<std::string_view>& names = pairing.counterparts.emplace_back();
    for (const uint32_t index : listed) names.push_back(golden.ops[index].name);
  }
  for (size_t index = 0; index < golden.ops.size(); ++index) {
    if (counterparts.Covered(index)) continue;
    begin(nullptr, &golden.ops[index], golden.ops[index].values.size());
    for (const Value& value : golden.ops[index].values) pairing.values.push_back({nullptr, &value});
  }
  return pairing;
}

}  // namespace opdiff
