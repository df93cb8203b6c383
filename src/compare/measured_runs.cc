#include "compare/measured_runs.h"

#include "base/fail.h"

namespace opdiff {
namespace {

std::string_view Holding(Detail detail) {
  constexpr std::string_view kWords[] = {"statistics", "statistics and checksums", "tensors"};
  return kWords[static_cast<size_t>(detail)];
}

}  // namespace

MeasuredRuns MeasureRuns(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                         Progress* progress) {
  MeasuredRuns runs{.id = places.target.id};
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
  runs.pairing = stages.pair(runs.target, runs.golden);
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
