#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "match_ascend/steps.h"

namespace opdiff::ascend {
namespace {

using OpsByName = std::unordered_map<std::string_view, const RuleOp*>;

// Keeps the first of each name.
class NameList {
 public:
  void Add(const std::string& name) {
    if (seen_.insert(name).second) names_.push_back(name);
  }
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::unordered_set<std::string> seen_;
  std::vector<std::string> names_;
};

const RuleOp* Find(const OpsByName& ops, std::string_view name) {
  const auto found = ops.find(name);
  return found == ops.end() ? nullptr : found->second;
}

void FollowOutputs(const OpsByName& quantized_ops, RuleOp& op) {
  const auto known = [&](const RuleOutput& output) { return quantized_ops.contains(output.own.op); };
  if (std::ranges::none_of(op.outputs, known)) return;
  for (RuleOutput& output : op.outputs) {
    const RuleOp* quantized = Find(quantized_ops, output.own.op);
    Origin origin;
    if (quantized != nullptr) {
      origin = quantized->OriginOf(output.own.index);
      output.quantized = output.quantized || quantized->IsQuantized(output.own.index);
      op.between_quantizers = op.between_quantizers || quantized->between_quantizers;
    }
    if (!output.own.layout.empty()) {
      origin.layout = output.own.layout;
      origin.shape = output.own.shape;
    }
    origin.computed = origin.computed && output.own.computed;
    output.own = std::move(origin);
  }
}

// Where another build holds the operators and the tensors of the source model.
class OtherBuild {
 public:
  explicit OtherBuild(const Rules& rules) {
    std::vector<const RuleOp*> ops;
    for (const RuleOp& op : rules.ops) ops.push_back(&op);
    std::ranges::stable_sort(ops, {}, &RuleOp::id);
    for (const RuleOp* op : ops) {
      for (const std::string& original : op->originals) {
        if (!original.empty()) last_with_original_[original] = op;
      }
      for (size_t i = 0; i < op->outputs.size(); ++i) {
        const Origin& origin = op->outputs[i].origin;
        if (origin.op.empty()) continue;
        Place& place = places_[{origin.op, origin.index}];
        if (place.op == nullptr || !op->IsCopy()) place = {op, static_cast<int64_t>(i)};
      }
    }
  }

  const RuleOp* OpOf(std::string_view original) const { return Find(last_with_original_, original); }

  void Translate(Origin& origin) const {
    Place place{OpOf(origin.op), origin.index};
    if (const auto found = places_.find({origin.op, origin.index}); found != places_.end()) {
      place = found->second;
    } else if (place.op != nullptr && !place.op->OriginOf(origin.index).op.empty()) {
      place.op = nullptr;  // That build fused the tensor away.
    }
    origin.op = place.op != nullptr ? place.op->name : "";
    origin.index = place.index;
    origin.assumed = false;
    origin.computed = place.op != nullptr && place.op->Computes();
  }

 private:
  struct Place {
    const RuleOp* op = nullptr;
    int64_t index = 0;
  };

  OpsByName last_with_original_;
  std::map<std::pair<std::string_view, int64_t>, Place> places_;
};

}  // namespace

void FollowQuantization(const Rules& quantization, Rules& rules) {
  OpsByName quantized_ops;
  std::vector<NameList> originals_by_group(quantization.groups.size());
  for (const RuleOp& op : quantization.ops) {
    quantized_ops.emplace(op.name, &op);
    for (const std::string& original : op.originals) originals_by_group[op.group].Add(original);
  }
  std::vector<uint32_t> in_group_order;
  for (const Group& group : rules.groups)
    in_group_order.insert(in_group_order.end(), group.ops.begin(), group.ops.end());
  for (RuleOp& op : rules.ops) {
    NameList originals;
    for (const std::string& name : op.originals) {
      const RuleOp* quantized = Find(quantized_ops, name);
      if (quantized == nullptr) continue;
      for (const std::string& original : originals_by_group[quantized->group].names()) originals.Add(original);
    }
    if (!originals.names().empty()) op.originals = originals.names();
    FollowOutputs(quantized_ops, op);
    op.l1_group.clear();
  }
  FormGroups(in_group_order, rules);
  TraceCopies(rules);
}

void FollowOtherBuild(const Rules& other, Rules& rules) {
  const OtherBuild build(other);
  for (RuleOp& op : rules.ops) {
    NameList originals;
    for (const std::string& name : op.originals) {
      if (const RuleOp* there = build.OpOf(name)) originals.Add(there->name);
    }
    if (!originals.names().empty()) op.originals = originals.names();
    for (RuleOutput& output : op.outputs) build.Translate(output.own);
  }
  TraceCopies(rules);
}

}  // namespace opdiff::ascend
