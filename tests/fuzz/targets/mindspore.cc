// MindSpore's .ckpt, whether or not it starts as one.
#include "formats/tensors/mindspore.h"

#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const auto source = std::make_shared<MemorySource>("ckpt", std::string(input));
  LooksLikeMindSporeCheckpoint(*source);
  Sample(ReadMindSporeCheckpoint(source, Depth::kEverything));
}

const bool kRegistered = Register("mindspore", {Parse, true});

}  // namespace
}  // namespace opdiff::fuzz
