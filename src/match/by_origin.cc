#include "match/by_origin.h"

#include <unordered_set>

namespace opdiff {
namespace {

class OriginMatcher {
 public:
  OriginMatcher(const Run& golden, std::span<const uint32_t> partners)
      : golden_(golden), partners_(partners), value_taken_(golden.value_count()), op_taken_(golden.ops.size()) {
    for (const Operator& op : golden.ops) {
      for (const Value& value : op.values) golden_values_.push_back(&value);
    }
    for (const uint32_t id : partners) {
      if (id == kNoIndex) continue;
      value_taken_[id] = true;
      op_taken_[golden_values_[id]->op] = true;
    }
  }

  void AddTargetOp(const Operator& op, bool same_operators) {
    const Value* first = nullptr;
    OpPair pair{.target = &op, .first_value = NextValue()};
    for (const Value& value : op.values) {
      const Value* partner = partners_[value.id] == kNoIndex ? nullptr : golden_values_[partners_[value.id]];
      pairing_.values.push_back({&value, partner});
      if (first == nullptr && (same_operators || value.role == Role::kOutput)) first = partner;
    }
    if (first != nullptr) {
      pair.golden = &golden_.OperatorOf(*first);
      pair.reason = same_operators ? PairReason::kName : PairReason::kOrigin;
      if (same_operators) AddUntaken(*pair.golden);
    }
    Close(pair);
  }

  Pairing Finish(const Run& target) && {
    std::unordered_set<std::string_view> fused;
    for (const std::vector<std::string_view>& names : target.originals) fused.insert(names.begin(), names.end());
    for (size_t i = 0; i < golden_.ops.size(); ++i) {
      if (op_taken_[i] || fused.contains(golden_.ops[i].name)) continue;
      const OpPair pair{.golden = &golden_.ops[i], .first_value = NextValue()};
      AddUntaken(*pair.golden);
      Close(pair);
    }
    pairing_.counterparts = target.originals;
    return std::move(pairing_);
  }

 private:
  uint32_t NextValue() const { return static_cast<uint32_t>(pairing_.values.size()); }

  void AddUntaken(const Operator& golden) {
    for (const Value& value : golden.values) {
      if (!value_taken_[value.id]) pairing_.values.push_back({nullptr, &value});
      value_taken_[value.id] = true;
    }
  }

  void Close(OpPair pair) {
    pair.value_count = NextValue() - pair.first_value;
    pairing_.ops.push_back(pair);
  }

  const Run& golden_;
  std::span<const uint32_t> partners_;
  std::vector<const Value*> golden_values_;
  std::vector<bool> value_taken_;
  std::vector<bool> op_taken_;
  Pairing pairing_;
};

}  // namespace

Pairing PairByOrigin(const Run& target, const Run& golden, std::span<const uint32_t> partners, bool same_operators) {
  OriginMatcher matcher(golden, partners);
  for (const Operator& op : target.ops) matcher.AddTargetOp(op, same_operators);
  return std::move(matcher).Finish(target);
}

}  // namespace opdiff
