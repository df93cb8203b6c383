// A distributed checkpoint: its metadata, and then __0_0.distcp, __1_0.distcp and so on.
#include "base/format.h"
#include "formats/tensors/distributed_checkpoint.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const std::vector<std::string_view> pieces = Pieces(input);
  const auto source = [&](size_t piece) { return std::make_shared<MemorySource>("piece", std::string(pieces[piece])); };
  const auto open = [&](const std::string& name, const std::function<void(const ByteRange&)>& use) {
    for (size_t piece = 1; piece < pieces.size(); ++piece) {
      if (name == Format("__{}_0.distcp", piece - 1)) return use(WholeOf(source(piece)));
    }
    Fail("{}: is missing", name);
  };
  WorkerPool pool(1);
  const TensorFile file = ReadDistributedCheckpoint({"folder", {source(0)}, open}, Depth::kEverything, pool);
  for (size_t i = 0; i < std::min<size_t>(file.tensors.size(), 32); ++i) {
    if (file.tensors[i].tensor) Attempt([&] { Sample(*file.tensors[i].tensor); });
  }
}

const bool kRegistered = Register("distributed", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
