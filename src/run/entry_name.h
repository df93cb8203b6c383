#pragma once

#include <optional>
#include <string>

#include "run/run.h"

// The names of a framework's records: <Kind>.<api>.<n>.<phase> for a call, Module.<path>.<Class>.<phase>.<n> for a
// module (MindSpore writes Cell), or <name>.<n>.debug for a value saved by hand.
namespace opdiff {

// Fills in all that the name of an entry tells. The result points into `name`.
Operator ParseEntryName(std::string_view name);

// The path of the innermost module that the operator is or lies in, even if that was not dumped. The model's is empty.
std::optional<std::string> ModulePath(const Run& run, const Operator& op);
// The same by its own record alone.
std::optional<std::string> ModulePath(const Operator& op);

// "layers.*.mlp" for "layers.3.mlp".
std::string WithoutNumbers(std::string_view name);

}  // namespace opdiff
