// A safetensors file, or the JSON of a header.
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) { SampleTensorFile(input.starts_with('{') ? WithLength(input) + Filler() : input); }

const bool kRegistered = Register("safetensors", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
