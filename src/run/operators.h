// The names of a framework's records: <Kind>.<api>.<n>.<phase> for a call, Module.<path>.<Class>.<phase>.<n> for a
// module (MindSpore writes Cell), or <name>.<n>.debug for a value saved by hand.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "run/run.h"

namespace opdiff {

// Fills in all that the name of an entry tells. The result points into `name`.
Operator ParseEntryName(std::string_view name);

// The path of the innermost module that the operator is or lies in, even if that was not dumped. The model's is empty.
std::optional<std::string> ModulePath(const Run& run, const Operator& op);
// The same by its own record alone.
std::optional<std::string> ModulePath(const Operator& op);

// "layers.*.mlp" for "layers.3.mlp".
std::string WithoutNumbers(std::string_view name);

// The first tensor of a role, or null.
const Value* FirstTensor(const Operator& op, Role role);
// The first weight with two or more axes of a module, or of a call that is a product; or null.
const Value* MatrixOf(const Operator& op);

inline bool IsForward(const Operator& op) { return op.phase == Phase::kForward; }
// Whether it is the forward record of a module that lies in no other.
inline bool IsModelCall(const Operator& op) {
  return op.kind == OpKind::kModule && op.parent == kNoIndex && IsForward(op);
}
// Whether it is a matrix product or a convolution, in any framework's spelling.
inline bool Multiplies(const Operator& op) {
  return op.Has(Trait::kMatrixProduct) || op.traits->propagation == Propagation::kProduct;
}

// Whether it is a part of a decoder's cache, as its slot tells.
bool IsCached(const Value& value);

// Whether any operator is known to lie in a module.
bool HasModuleTree(const Run& run);

// The outermost module around the first operator, or that operator. The run must not be empty.
uint32_t RootOf(const Run& run);

// Whether the operator lies among the experts of a mixture, where the choice of experts may not be dumped.
bool AmongExperts(const Run& run, const Operator& op);

// For each operator, the forward record of the same call: itself, or kNoIndex if it was not dumped.
std::vector<uint32_t> ForwardRecords(const Run& run);

}  // namespace opdiff
