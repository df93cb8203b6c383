// The pickles of ranks' files with DTensors, one piece each. All their storages are filler.
#include "formats/tensors/rank_files.h"

#include "formats/tensors/torch_file.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const auto range = [](std::string_view bytes) {
    return WholeOf(std::make_shared<MemorySource>("pickle", std::string(bytes)));
  };
  static const ByteRange kFiller = range(Filler());
  const Storages storages{[](std::string_view) { return kFiller; }, input.size()};
  std::vector<RankFile> files;
  for (const std::string_view piece : Pieces(input))
    files.push_back({std::ssize(files), "rank", CollectTensors(Pickle(range(piece)), storages, Depth::kEverything)});
  const TensorFile file = JoinRankFiles("folder", files);
  for (size_t i = 0; i < std::min<size_t>(file.tensors.size(), 32); ++i) {
    if (file.tensors[i].tensor) Attempt([&] { Sample(*file.tensors[i].tensor); });
  }
}

const bool kRegistered = Register("rank_files", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
