#include "run/operators.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"

namespace opdiff {
namespace {

// Removes the last dot-separated part from `text`, and returns it.
std::string_view TakeLast(std::string_view& text) {
  const size_t dot = text.rfind('.');
  const std::string_view last = text.substr(dot + 1);
  text = text.substr(0, dot == std::string_view::npos ? 0 : dot);
  return last;
}

std::optional<Phase> ParsePhase(std::string_view word) {
  if (word == "forward") return Phase::kForward;
  if (word == "backward") return Phase::kBackward;
  if (word == "parameters_grad") return Phase::kParameterGradient;
  return std::nullopt;
}

}  // namespace

Operator ParseEntryName(std::string_view name) {
  Operator op{.name = name, .stem = name, .type = name, .kind = OpKind::kSaved};
  std::string_view stem = name;
  const std::string_view last = TakeLast(stem);
  std::optional<Phase> phase = ParsePhase(last);
  std::optional<int64_t> call = 0;
  if (phase != Phase::kParameterGradient) {  // Older versions do not number these.
    const std::string_view before = TakeLast(stem);
    call = ParseCount(phase || last == "debug" ? before : last);
    if (!phase) phase = ParsePhase(before);
  }
  if (!call || stem.empty() || (!phase && last != "debug")) return op;
  op.stem = op.type = stem;
  op.call = *call;
  if (!phase) {
    op.phase = stem.ends_with("_grad") ? Phase::kBackward : Phase::kForward;
    return op;
  }
  op.phase = *phase;
  const std::string_view family = stem.substr(0, stem.find('.'));
  std::string_view rest = stem.substr(std::min(family.size() + 1, stem.size()));
  op.kind = family == "Module" || family == "Cell" ? OpKind::kModule : OpKind::kCall;
  op.type = op.kind == OpKind::kModule ? TakeLast(rest) : rest;
  op.path = op.kind == OpKind::kModule ? rest : family;
  return op;
}

std::string WithoutNumbers(std::string_view name) {
  std::string plain;
  for (const std::string_view part : Split(name, '.'))
    plain.append(plain.empty() ? "" : ".").append(ParseCount(part) ? "*" : part);
  return plain;
}

std::optional<std::string> ModulePath(const Run& run, const Operator& op) {
  if (const auto home = run.homes.find(static_cast<uint32_t>(&op - run.ops.data())); home != run.homes.end())
    return std::string(home->second);
  const Operator* at = &op;
  while (at->kind != OpKind::kModule && at->parent != kNoIndex) at = &run.ops[at->parent];
  return ModulePath(*at);
}

std::optional<std::string> ModulePath(const Operator& op) {
  const Operator module = op.kind == OpKind::kModule ? op : ParseEntryName(op.parent_name);
  return module.kind == OpKind::kModule ? std::optional(std::string(module.path)) : std::nullopt;
}

uint32_t RootOf(const Run& run) {
  uint32_t root = 0;
  while (run.ops[root].parent != kNoIndex) root = run.ops[root].parent;
  return root;
}

const Value* MatrixOf(const Operator& op) {
  if (op.kind != OpKind::kModule && !op.Has(Trait::kMatrixProduct)) return nullptr;
  const auto found = std::ranges::find_if(
      op.values, [&](const Value& value) { return op.IsWeight(value) && value.shape().size() > 1; });
  return found == op.values.end() ? nullptr : &*found;
}

const Value* FirstTensor(const Operator& op, Role role) {
  for (const Value& value : op.values) {
    if (value.role == role && value.IsTensor()) return &value;
  }
  return nullptr;
}

bool IsCached(const Value& value) { return Contains(value.slot, "cache") || Contains(value.slot, "past_key"); }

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
