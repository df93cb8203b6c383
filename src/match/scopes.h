#pragma once

#include "match/keys.h"

namespace opdiff {

// Where each operator of a run lies in the model. A module's scope is its path, "layers.0.mlp". That of a call is the
// path of the module that made it, then the framework's function that it went through, if any, then its own name.
struct Scopes {
  NameTable table;
  std::vector<uint32_t> of_op;
};

// Stacks count only `with_stacks`, since a scope made with them may not equal one made without.
Scopes FindScopes(const Run& run, bool with_stacks);

}  // namespace opdiff
