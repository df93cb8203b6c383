#include "diagnose/replay/formula.h"

#include "run/queries.h"

namespace opdiff::replay {

const Formula* FindFormula(const Operator& op) {
  const bool is_module = op.kind == OpKind::kModule;
  const std::string type = is_module ? PlainClass(op.type) : PlainType(op.type);
  const Formula* best = nullptr;
  for (const auto& table : {ActivationFormulas(), ArithmeticFormulas(), AttentionFormulas(), LinearFormulas(),
                            MoverFormulas(), NormFormulas(), SelectionFormulas()}) {
    for (const Formula& formula : table) {
      const bool fits = is_module ? !formula.exact && type.ends_with(formula.type) : type == formula.type;
      if (fits && (best == nullptr || formula.type.size() > best->type.size())) best = &formula;
    }
  }
  return best;
}

}  // namespace opdiff::replay
