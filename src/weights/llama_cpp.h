// What llama.cpp expects its converter to have done to one of transformers' tensors.

#pragma once

#include <optional>

#include "run/run.h"

namespace opdiff::weights {

struct GgufRule {
  int64_t heads = 0;  // In each of so many heads, the two halves of the rows are interleaved.
  float added = 0;
  bool is_backwards = false;  // It is stored as [in, out], which llama.cpp cannot use.
};

// It is empty unless the run is a GGUF file.
std::string_view ArchitectureOf(const Run& run);

// The value of the first of these keys that the GGUF file has, after its architecture. Spaces part the keys.
std::string GgufSetting(const Run& run, std::string_view keys);

// It is empty unless `run` is a GGUF file.
std::optional<GgufRule> GgufRuleOf(const Run& run, uint32_t op);

}  // namespace opdiff::weights
