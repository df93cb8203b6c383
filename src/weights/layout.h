// Shows the golden's weights as the target should hold them, so that each of the target's has one partner of its shape.

#pragma once

#include "run/run.h"
#include "weights/families.h"

namespace opdiff::weights {

struct Expected {
  uint32_t target = 0;  // These are operators.
  std::vector<uint32_t> goldens;
  TensorPtr tensor;
  std::string words;  // It is empty if the tensor is the golden's own.
};

// What llama.cpp demands of a GGUF file takes the place of what its contents suggest.
std::vector<Expected> LayOut(Links links, const Run& target, const Run& golden);

}  // namespace opdiff::weights
