#include "compare/classes.h"

#include "base/format.h"
#include "match/op_type.h"

namespace opdiff {

bool OfOtherClasses(const OpPair& op) {
  if (!op.Paired() || op.target->kind != OpKind::kModule || op.golden->kind != OpKind::kModule ||
      op.target->type == op.golden->type)
    return false;
  // A prefix such as Leaky or Log makes another function, so only these are passed over.
  const auto essence = [](std::string_view type) {
    std::string plain = PlainClass(type);
    for (const char* layer : {"linear", "embedding", "rmsnorm", "layernorm", "attention", "mlp"}) {
      if (plain.ends_with(layer)) return std::string(layer);
    }
    return plain;
  };
  return essence(op.target->type) != essence(op.golden->type);
}

std::string ClassesText(const OpPair& op) {
  return Format("the module's class is {}, against {} in the golden", op.target->type, op.golden->type);
}

void NoteOtherClasses(const MeasuredRuns& runs, Diagnosis& diagnosis) {
  const std::vector<Operator>& ops = runs.target.ops;
  for (Finding& finding : diagnosis.findings) {
    const Value* shown = runs.pairing.values[finding.pair].target;
    if (finding.in_graph || shown == nullptr || finding.cause == Cause::kInputData) continue;
    uint32_t op = shown->op;
    while (op != kNoIndex && ops[op].name != finding.op) op = ops[op].parent;
    if (op != kNoIndex && ops[op].kind != OpKind::kModule) op = ops[op].parent;
    if (op != kNoIndex && OfOtherClasses(runs.pairing.ops[op]))
      finding.differences.push_back(ClassesText(runs.pairing.ops[op]));
  }
}

}  // namespace opdiff
