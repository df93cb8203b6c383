// A GGUF file, after whose header any bytes may be blocks.
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  Attempt([&] { SampleTensorFile(std::string(input) + Filler()); });
  SampleTensorFile(input);
}

const bool kRegistered = Register("gguf", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
