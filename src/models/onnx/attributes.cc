#include "models/onnx/attributes.h"

#include <algorithm>

#include "base/text.h"
#include "formats/onnx/wire.h"
#include "models/onnx/differences.h"

namespace opdiff {
namespace {

bool SameValue(const OnnxAttribute& own, const OnnxAttribute& other, bool is_mask) {
  if (own.is_array) return SameBytes(own.message, other.message);
  if (own.text == other.text) return true;
  const std::optional<double> ours = ParseReal(own.text);
  const std::optional<double> theirs = ParseReal(other.text);
  // Only the value that fills a tensor is converted with the model's weights.
  return ours && theirs && own.integer == other.integer &&
         SameConstant(*ours, *theirs, own.name == "value" ? DType::kFloat16 : DType::kFloat32, is_mask);
}

// These choose a precision, or matter only in training.
bool IsIdle(std::string_view attribute) {
  return IsOneOf(attribute, {"stash_type", "accuracy_level", "dtype", "momentum", "consumed_inputs"});
}

int64_t OpsetOf(const OnnxModel& model, const OnnxNode& node) {
  const auto found = model.opsets.find(node.domain);
  return found == model.opsets.end() ? 0 : found->second;
}

}  // namespace

std::vector<UnequalAttribute> UnequalAttributes(const PairedGraphs& graphs, const OnnxNode& own, const OnnxNode& other,
                                                const ConstantRules& rules, OnnxRuntime& runtime) {
  const OnnxModel& target = graphs.target().model();
  const OnnxModel& golden = graphs.golden().model();
  std::set<std::string> names;
  for (const OnnxNode* node : {&own, &other}) {
    for (const OnnxAttribute& attribute : node->attributes) {
      if (attribute.graphs.empty() && !IsIdle(attribute.name)) names.insert(attribute.name);
    }
  }
  std::vector<UnequalAttribute> unequal;
  for (const std::string& name : names) {
    UnequalAttribute pair{own.Find(name), other.Find(name)};
    if (pair.own == nullptr) pair.own = runtime.DefaultOf(target, own, name);
    if (pair.other == nullptr) pair.other = runtime.DefaultOf(golden, other, name);
    const bool is_mask = name == "mask_filter_value" || (!own.outputs.empty() && rules.masks.contains(own.outputs[0]));
    const bool both = pair.own != nullptr && pair.other != nullptr;
    // Another version of the operator may not know the attribute at all.
    if (both ? !SameValue(*pair.own, *pair.other, is_mask) : OpsetOf(target, own) == OpsetOf(golden, other))
      unequal.push_back(pair);
  }
  return unequal;
}

}  // namespace opdiff
