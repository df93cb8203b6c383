#include "match/pairing.h"

#include <algorithm>
#include <map>

#include "run/operators.h"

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

// The operands of a forward record, or their gradients in a backward one.
void SwapOperands(const Operator& op, std::span<ValuePair> pairs) {
  const Role role = op.phase == Phase::kForward ? Role::kInput : Role::kOutput;
  const auto find = [&](std::string_view slot) {
    return std::find_if(pairs.begin(), pairs.end(), [&](const ValuePair& pair) {
      return pair.Paired() && pair.target->role == role && pair.target->slot == slot;
    });
  };
  if (find("0") != pairs.end() && find("1") != pairs.end()) std::swap(find("0")->golden, find("1")->golden);
}

// One model may return its result bare, and the other under a name, as in a ModelOutput.
void PairBareResult(std::vector<ValuePair>& pairs, size_t first) {
  const auto find = [&](const Value* ValuePair::*side) {
    return std::find_if(pairs.begin() + static_cast<ptrdiff_t>(first), pairs.end(), [&](const ValuePair& pair) {
      return pair.*side != nullptr && (pair.*side)->role == Role::kOutput && (pair.*side)->IsTensor();
    });
  };
  const auto own = find(&ValuePair::target);
  const auto other = find(&ValuePair::golden);
  if (own == pairs.end() || other == pairs.end() || own->Paired() || other->Paired() ||
      own->target->shape() != other->golden->shape() || (own->target->slot != "0" && other->golden->slot != "0"))
    return;
  own->golden = other->golden;
  pairs.erase(other);
}

void PairFirstOutputs(const Operator& target, const Operator& golden, std::vector<ValuePair>& pairs) {
  const Value* target_output = FirstTensor(target, Role::kOutput);
  const Value* golden_output = FirstTensor(golden, Role::kOutput);
  const bool other_layout = target_output->shape().size() > 2 && golden_output->shape().size() > 2 &&
                            !SameSqueezed(target_output->shape(), golden_output->shape());
  for (const Value& value : target.values) {
    pairs.push_back(&value == target_output ? ValuePair{&value, golden_output, other_layout} : ValuePair{&value});
  }
  for (const Value& value : golden.values) {
    if (&value != golden_output) pairs.push_back({nullptr, &value});
  }
}

bool IsRoot(const Operator& op) { return op.kind == OpKind::kModule && op.path.empty(); }

// A dump names the module around an operator even if it was cut before that module's end.
bool KnowsRoot(const Run& run, std::string_view root_name) {
  return !run.has_parents ||
         std::ranges::any_of(run.ops, [&](const Operator& op) { return IsRoot(op) || op.parent_name == root_name; });
}

bool HasProducers(const Run& run) {
  const auto has_producer = [](const Value& value) { return value.producer != kNoIndex; };
  return std::ranges::any_of(run.ops, [&](const Operator& op) { return std::ranges::any_of(op.values, has_producer); });
}

}  // namespace

std::vector<bool> PairedInGolden(const Pairing& pairing, const Run& golden, std::optional<PairReason> weakest) {
  std::vector<bool> paired(golden.ops.size());
  for (const OpPair& op : pairing.ops) {
    if (op.Paired() && !(op.reason >= weakest && weakest))
      paired[static_cast<size_t>(op.golden - golden.ops.data())] = true;
  }
  return paired;
}

Pairing PairValues(const Run& target, const Run& golden, std::span<const Partner> partners) {
  Pairing pairing;
  pairing.ops.reserve(target.ops.size());
  pairing.values.reserve(target.value_count());
  const auto add = [&](OpPair op) {
    op.first_value = static_cast<uint32_t>(pairing.values.size());
    const std::span<const Value> none;
    if (op.reason >= PairReason::kFused) {
      PairFirstOutputs(*op.target, *op.golden, pairing.values);
    } else {
      PairBySlot(op.target != nullptr ? op.target->values : none, op.golden != nullptr ? op.golden->values : none,
                 pairing.values);
      if (op.target != nullptr && op.golden != nullptr && op.target->kind == OpKind::kModule &&
          op.target->phase == Phase::kForward)
        PairBareResult(pairing.values, op.first_value);
    }
    op.value_count = static_cast<uint32_t>(pairing.values.size()) - op.first_value;
    pairing.ops.push_back(op);
  };
  std::vector<bool> taken(golden.ops.size());
  for (size_t index = 0; index < target.ops.size(); ++index) {
    const Partner partner = partners[index];
    if (partner.golden != kNoIndex) taken[partner.golden] = true;
    add({.target = &target.ops[index],
         .golden = partner.golden == kNoIndex ? nullptr : &golden.ops[partner.golden],
         .first_golden = partner.first_golden,
         .reason = partner.reason});
    if (partner.swapped)
      SwapOperands(target.ops[index], std::span(pairing.values).subspan(pairing.ops.back().first_value));
  }
  for (size_t index = 0; index < golden.ops.size(); ++index) {
    if (!taken[index]) add({.golden = &golden.ops[index]});
  }
  return pairing;
}

Omissions::Omissions(const Run& own, const Run& other) {
  if (own.compiled || other.compiled) return;
  const auto root = std::ranges::find_if(own.ops, IsRoot);
  lacks_root_ = root != own.ops.end() && !KnowsRoot(other, root->name);
  lacks_movers_ = own.shares_files && HasProducers(own) && !HasProducers(other);
  if (!lacks_movers_) return;
  for (const Operator& op : other.ops) other_types_.insert(op.type);
}

bool Omissions::Cover(const Operator& op) const {
  if (op.kind != OpKind::kCall) return lacks_root_ && IsRoot(op);
  return lacks_movers_ && op.Has(Trait::kNotInMsprobe) && !other_types_.contains(op.type);
}

}  // namespace opdiff
