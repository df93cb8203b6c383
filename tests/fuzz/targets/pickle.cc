// A .pt file in either container, or a pickle. Further pieces are its storages 0, 1 and so on.
#include "base/text.h"
#include "formats/tensors/torch_file.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const std::vector<std::string_view> pieces = Pieces(input);
  if (pieces.size() == 1) return SampleTensorFile(input);
  const auto range = [](std::string_view bytes) {
    return WholeOf(std::make_shared<MemorySource>("pickle", std::string(bytes)));
  };
  const auto open = [&](std::string_view key) {
    const size_t index = static_cast<size_t>(ParseCount(key).value_or(INT64_MAX)) + 1;
    static const ByteRange kFiller = range(Filler());
    return index < pieces.size() ? range(pieces[index]) : kFiller;
  };
  Sample(CollectTensors(Pickle(range(pieces[0])), {open, input.size()},
                        input.size() % 2 == 0 ? Depth::kTensors : Depth::kEverything));
}

const bool kRegistered = Register("pickle", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
