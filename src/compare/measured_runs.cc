#include "compare/measured_runs.h"

#include "base/fail.h"
#include "match/backend_names.h"
#include "match/by_origin.h"
#include "read/ascend/runs.h"
#include "shard/join.h"

namespace opdiff {
namespace {

std::string_view Holding(Detail detail) {
  constexpr std::string_view kWords[] = {"statistics", "statistics and checksums", "tensors"};
  return kWords[static_cast<size_t>(detail)];
}

void ReadAndPair(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool, Progress* progress,
                 MeasuredRuns& runs) {
  std::string failures[2];
  pool.ForEach(2, [&](size_t side) {
    try {
      if (side == 0) runs.target = ReadRun(plan.target, places.target, stages.read_target, pool, progress);
      if (side == 1) runs.golden = ReadRun(plan.golden, places.golden, stages.read_golden, pool, progress);
    } catch (const Error& error) {
      failures[side] = error.what();
    }
  });
  if (!failures[0].empty() && !failures[1].empty() && failures[0] != failures[1])
    Fail("{}. Also {}", failures[0], failures[1]);
  if (!failures[0].empty() || !failures[1].empty()) throw Error(failures[failures[0].empty() ? 1 : 0]);
  if (stages.prepare) stages.prepare(runs.target, runs.golden);
  const bool of_backends = plan.target.kind == SourceKind::kHdf5Dump && plan.golden.kind == SourceKind::kHdf5Dump;
  runs.pairing = of_backends ? PairAcrossBackends(runs.target, runs.golden) : stages.pair(runs.target, runs.golden);
}

shard::Ranks ReadRanks(const Source& source, const std::vector<RunPlace>& places, const ReadOptions& options,
                       WorkerPool& pool, Progress* progress) {
  shard::Ranks read{source.path.native(), std::vector<shard::Rank>(places.size())};
  if (source.lists_steps && places[0].id.step) read.origin += Format(", step {}", *places[0].id.step);
  pool.ForEach(places.size(), [&](size_t rank) {
    read.ranks[rank] = {places[rank].id.rank, ReadRun(source, places[rank], options, pool, progress)};
  });
  return read;
}

void JoinAndPair(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool, Progress* progress,
                 MeasuredRuns& runs) {
  shard::Ranks target = ReadRanks(plan.target, places.target_ranks, stages.read_target, pool, progress);
  shard::Ranks golden = ReadRanks(plan.golden, places.golden_ranks, stages.read_golden, pool, progress);
  std::tie(runs.target, runs.golden) =
      shard::Join(std::move(target), std::move(golden), plan.sharding.value(), stages.pair, pool);
  if (stages.prepare) stages.prepare(runs.target, runs.golden);
  runs.pairing = stages.pair(runs.target, runs.golden);
  shard::UnpairLocalValues(runs.target, runs.golden, runs.pairing);
}

// A quantized model's outputs are plain .npy files too: only their graph says what they are.
bool AreDumpsOfGraph(const Plan& plan, const GraphPaths& graphs) {
  if (plan.target.IsAscend() || plan.golden.IsAscend()) return true;
  const bool folders = plan.target.kind == SourceKind::kTensorFolder && plan.golden.kind == SourceKind::kTensorFolder;
  for (const auto& [flag, given] :
       {std::pair("--graph", !graphs.target.empty()), std::pair("--golden-graph", !graphs.golden.empty()),
        std::pair("--quant-graph", !graphs.quantization.empty() && !folders)}) {
    if (!given) continue;
    const std::optional<Path> below = ascend::FindDumpsBelow(plan.target.path);
    Fail("{}: holds no Ascend operator dumps, so {} has no use; {}", plan.target.path.native(), flag,
         below ? Format("give the folder that holds them, such as {}", below->native()) : "leave it out");
  }
  return graphs.Any();
}

void ReadAndPairDumps(const PlacePair& places, const Stages& stages, WorkerPool& pool, MeasuredRuns& runs) {
  ascend::DumpRuns dumps = ascend::ReadDumpRuns(places.target, places.golden, {.graphs = stages.graphs}, pool);
  runs.target = std::move(dumps.target);
  runs.golden = std::move(dumps.golden);
  if (stages.prepare) stages.prepare(runs.target, runs.golden);
  runs.pairing = PairByOrigin(runs.target, runs.golden, dumps.partners, dumps.same_operators);
}

}  // namespace

MeasuredRuns MeasureRuns(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                         Progress* progress) {
  MeasuredRuns runs{.id = places.target.id};
  if (AreDumpsOfGraph(plan, stages.graphs)) {
    ReadAndPairDumps(places, stages, pool, runs);
  } else if (places.Joins()) {
    JoinAndPair(plan, places, stages, pool, progress, runs);
  } else {
    ReadAndPair(plan, places, stages, pool, progress, runs);
  }
  runs.measurements = MeasurePairs(runs.target, runs.golden, runs.pairing, stages.measure, pool, progress);
  if (runs.target.detail != runs.golden.detail && runs.target.gaps.empty() && runs.golden.gaps.empty()) {
    runs.target.warnings.push_back(
        Format("{}: the target holds {} and the golden {}, so only statistics are compared; dump both with the same "
               "task for more",
               plan.target.path.native(), Holding(runs.target.detail), Holding(runs.golden.detail)));
  }
  return runs;
}

}  // namespace opdiff
