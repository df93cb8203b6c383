#include "compare/measured_runs.h"

#include "base/format.h"

namespace opdiff {
namespace {

std::string_view Holding(Detail detail) {
  constexpr std::string_view kWords[] = {"no values", "statistics", "statistics and checksums", "tensors"};
  return kWords[static_cast<size_t>(detail)];
}

}  // namespace

MeasuredRuns MeasureRuns(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                         Progress* progress) {
  MeasuredRuns runs{.id = places.target.id};
  pool.ForEach(2, [&](size_t side) {
    if (side == 0) {
      runs.target = ReadRun(plan.target, places.target, stages.read_target, pool, progress);
    } else {
      runs.golden = ReadRun(plan.golden, places.golden, stages.read_golden, pool, progress);
    }
  });
  runs.pairing = stages.pair(runs.target, runs.golden);
  runs.measurements = MeasurePairs(runs.target, runs.golden, runs.pairing, stages.measure, pool, progress);
  if (runs.target.detail != runs.golden.detail && runs.target.gaps.empty() && runs.golden.gaps.empty()) {
    runs.target.warnings.push_back(
        Format("{}: the target holds {} and the golden {}, so {} are compared; dump both with the same task for more",
               plan.target.path.native(), Holding(runs.target.detail), Holding(runs.golden.detail),
               runs.measurements.basis == Detail::kStructure ? "no values" : "only statistics"));
  }
  return runs;
}

}  // namespace opdiff
