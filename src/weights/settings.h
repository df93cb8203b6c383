// The settings of a model that change its results, as transformers' config.json and GGUF's keys spell them.

#pragma once

#include "run/run.h"

namespace opdiff::weights {

// If both checkpoints say how their model is set up, each setting that differs becomes a value of both runs, such as
// "config.rope_theta". This moves their operators, so it must come before they are paired.
void AddOtherSettings(Run& target, Run& golden);

// What llama.cpp expects its converter to have done to one of transformers' tensors.
struct GgufRule {
  int64_t heads = 0;  // In each of so many heads, the two halves of the rows are interleaved.
  float added = 0;
};

// It is empty unless `run` is a GGUF file. `name` is GGUF's.
std::optional<GgufRule> GgufRuleOf(const Run& run, std::string_view name);

}  // namespace opdiff::weights
