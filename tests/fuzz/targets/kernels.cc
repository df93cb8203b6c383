// ATB's table, then a layer's JSON; MindSpore's table, then its order of execution; or a graph of TorchAir's, then the
// headers of a device's dumps.
#include "base/format.h"
#include "fuzz/target.h"
#include "read/ascend/draft.h"
#include "read/ascend/torchair_graph.h"

namespace opdiff::fuzz {
namespace {

void Read(const Path& path, WorkerPool& pool) {
  const Source source = FindRuns(path);
  source.reader->Read(source.runs[0], {}, pool, nullptr);
}

// The dumps serve as their own golden, which then is one build, and as another's without their first.
void Link(const std::vector<std::string_view>& pieces, WorkerPool& pool) {
  const Path graph = WriteScratch("graph.txt", pieces[0]);
  ascend::SourceGraph{graph};  // NOLINT(bugprone-unused-raii)
  std::vector<Path> folders = {ScratchPath("target"), ScratchPath("golden")};
  for (const Path& folder : folders) std::filesystem::remove_all(folder);
  for (size_t i = 1; i < std::min<size_t>(pieces.size(), 8); ++i) {
    const std::string name = Format("{}.op{}.1.2.170000000000000{}", i % 3 == 1 ? "Cast" : "Add", i, i);
    WriteScratch("target/" + name, WithLength(pieces[i]) + Filler());
    if (i > 1) WriteScratch("golden/" + name, WithLength(pieces[i]) + Filler());
  }
  for (const Path& folder : pieces.size() > 2 ? folders : std::vector<Path>()) {
    const auto read = [&](const Path& path) {
      return ascend::ReadDumpSide({.path = path}, {}, ascend::SliceKeys::kWithoutGraph, pool);
    };
    ascend::DumpSide target = read(folders[0]);
    ascend::DumpSide golden = read(folder);
    target.source_graph = graph;
    ascend::LinkTorchAir(target, golden);
    if (target.graph) Attempt([&] { ascend::DraftFromRules(*target.graph, *target.dumps, {}); });
  }
}

void Parse(std::string_view input) {
  static WorkerPool pool(1);
  const std::vector<std::string_view> pieces = Pieces(input);
  if (input.starts_with("Device and PID")) {
    WriteScratch("atb/info/layer/0_1/Prefill_layer_1.json", pieces.back());
    Read(WriteScratch("atb/data/0_1/0/statistic.csv", pieces[0]), pool);
  } else if (input.starts_with("Op Type")) {
    WriteScratch("rank_0/execution_order/ms_execution_order_graph_0.csv", pieces.back());
    Read(WriteScratch("rank_0/Net/0/0/statistic.csv", pieces[0]), pool);
  } else {
    Link(pieces, pool);
  }
}

const bool kRegistered = Register("kernels", {.parse = Parse});

}  // namespace
}  // namespace opdiff::fuzz
