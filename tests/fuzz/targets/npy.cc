// A .npy or .npz file, or the text of a header.
#include "formats/tensors/npy.h"

#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  if (!input.starts_with('{')) return SampleTensorFile(input);
  std::string file(kNpyMagic);
  file += {1, 0, static_cast<char>(input.size()), static_cast<char>(input.size() >> 8)};
  SampleTensorFile(file.append(input).append(Filler()));
}

const bool kRegistered = Register("npy", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
