#include "match/omissions.h"

#include <algorithm>

#include "match/op_type.h"

namespace opdiff {
namespace {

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

Omissions::Omissions(const Run& own, const Run& other) {
  if (own.compiled || other.compiled) return;
  const auto root = std::ranges::find_if(own.ops, IsRoot);
  lacks_root_ = root != own.ops.end() && !KnowsRoot(other, root->name);
  lacks_movers_ = HasProducers(own) && !HasProducers(other);
  if (!lacks_movers_) return;
  for (const Operator& op : other.ops) other_types_.insert(op.type);
}

bool Omissions::Cover(const Operator& op) const {
  if (op.kind != OpKind::kCall) return lacks_root_ && IsRoot(op);
  return lacks_movers_ && op.Has(Trait::kNotInMsprobe) && !other_types_.contains(op.type);
}

}  // namespace opdiff
