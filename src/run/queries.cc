#include "run/queries.h"

#include <algorithm>

#include "base/hash_index.h"
#include "base/text.h"

namespace opdiff {

uint32_t RootOf(const Run& run) {
  uint32_t root = 0;
  while (run.ops[root].parent != kNoIndex) root = run.ops[root].parent;
  return root;
}

const Value* FirstTensor(const Operator& op, Role role) {
  for (const Value& value : op.values) {
    if (value.role == role && value.IsTensor()) return &value;
  }
  return nullptr;
}

bool HasModuleTree(const Run& run) {
  return std::any_of(run.ops.begin(), run.ops.end(), [](const Operator& op) { return op.parent != kNoIndex; });
}

bool AmongExperts(const Run& run, const Operator& op) {
  for (const Operator* at = &op;; at = &run.ops[at->parent]) {
    if (at->kind == OpKind::kModule && (at->Has(Trait::kExperts) || Contains(at->path, "experts"))) return true;
    if (at->parent == kNoIndex) return false;
  }
}

std::vector<uint32_t> ForwardRecords(const Run& run) {
  const auto is_forward = [](const Operator& op) { return op.phase == Phase::kForward; };
  const bool all_forward = std::all_of(run.ops.begin(), run.ops.end(), is_forward);
  std::vector<uint32_t> forward(run.ops.size(), kNoIndex);
  HashIndex by_call(all_forward ? 0 : run.ops.size());
  const auto same_call = [&](const Operator& op) -> uint32_t& {
    return by_call.Slot(std::hash<std::string_view>()(op.stem) + static_cast<uint64_t>(op.call), [&](uint32_t other) {
      return run.ops[other].call == op.call && run.ops[other].stem == op.stem;
    });
  };
  std::unordered_map<std::string_view, uint32_t> latest;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    if (is_forward(op)) {
      forward[index] = index;
      if (all_forward) continue;
      same_call(op) = index;
      if (op.kind == OpKind::kModule) latest[op.stem] = index;
    } else if (op.phase == Phase::kBackward) {
      forward[index] = same_call(op);
    } else if (const auto found = latest.find(op.stem); found != latest.end()) {
      forward[index] = found->second;  // These are not numbered by call.
    }
  }
  return forward;
}

}  // namespace opdiff
