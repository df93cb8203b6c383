#include "run/entry_name.h"

#include <algorithm>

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
  const Operator* at = &op;
  while (at->kind != OpKind::kModule && at->parent != kNoIndex) at = &run.ops[at->parent];
  return ModulePath(*at);
}

std::optional<std::string> ModulePath(const Operator& op) {
  const Operator module = op.kind == OpKind::kModule ? op : ParseEntryName(op.parent_name);
  return module.kind == OpKind::kModule ? std::optional(std::string(module.path)) : std::nullopt;
}

}  // namespace opdiff
