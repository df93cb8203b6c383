#include "compare/measured_runs.h"

#include <algorithm>
#include <cmath>
#include "base/format.h"
#include "diagnose/difference.h"
#include "diagnose/trial.h"
#include "judge/limits.h"
#include "match/by_name.h"
#include "match_ascend/pair.h"
#include "port/grounds.h"
#include "shard/join.h"
#include "weights/conversion.h"
#include "weights/settings.h"

namespace opdiff {
namespace {

std::string_view Holding(Detail detail) {
  constexpr std::string_view kWords[] = {"statistics", "statistics and checksums", "tensors"};
  return kWords[static_cast<size_t>(detail)];
}

// A quantized model's outputs are plain .npy files too: only their graph says what they are.
bool AreDumpsOfGraph(const Plan& plan, const GraphPaths& graphs) {
  if (plan.target.traits.naming == Naming::kGraphNodes || plan.golden.traits.naming == Naming::kGraphNodes) return true;
  const bool outputs = plan.target.traits.may_be_node_outputs && plan.golden.traits.may_be_node_outputs;
  for (const auto& [flag, given] :
       {std::pair("--graph", !graphs.target.empty()), std::pair("--golden-graph", !graphs.golden.empty()),
        std::pair("--quant-graph", !graphs.quantization.empty() && !outputs)}) {
    if (!given) continue;
    const std::optional<Path> below = ascend::FindDumpsBelow(plan.target.path);
    Fail("{}: holds no Ascend operator dumps, so {} has no use; {}", plan.target.path.native(), flag,
         below ? Format("give the folder that holds them, such as {}", below->native()) : "leave it out");
  }
  return graphs.Any();
}

// One side, as it was read. A graph's dumps stay headers, since a tensor's partner may have to say what is padding.
struct Side {
  shard::Ranks runs;
  ascend::DumpSide dumps;
  std::string failure;
};

shard::Ranks ReadRanks(const Source& source, std::span<const RunPlace> places, const ReadOptions& options,
                       WorkerPool& pool, Progress* progress) {
  shard::Ranks read{source.path.native(), std::vector<shard::Rank>(places.size())};
  if (source.lists_steps && places[0].id.step) read.origin += Format(", step {}", *places[0].id.step);
  pool.ForEach(places.size(), [&](size_t rank) {
    read.ranks[rank] = {places[rank].id.rank, source.reader->Read(places[rank], options, pool, progress)};
  });
  return read;
}

std::array<Side, 2> ReadSides(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                              Progress* progress) {
  const bool of_graph = AreDumpsOfGraph(plan, stages.graphs);
  std::array<Side, 2> sides;
  pool.ForEach(2, [&](size_t index) {
    const bool is_target = index == 0;
    const std::span<const RunPlace> own = is_target ? places.TargetPlaces() : places.GoldenPlaces();
    try {
      if (of_graph) {
        sides[index].dumps = ascend::ReadSide(own[0], is_target, {.graphs = stages.graphs}, pool);
      } else {
        const Source& source = is_target ? plan.target : plan.golden;
        ReadOptions options = is_target ? stages.read_target : stages.read_golden;
        // A finding between two implementations has the lines of both, which cost little unless they have a file of
        // their own.
        options.call_sites = options.call_sites || (stages.port && source.traits.has_call_sites_in_index);
        sides[index].runs = ReadRanks(source, own, options, pool, progress);
      }
    } catch (const Error& error) {
      sides[index].failure = error.what();
    }
  });
  const std::string& first = sides[0].failure;
  const std::string& second = sides[1].failure;
  if (!first.empty() && !second.empty() && first != second) Fail("{}. Also {}", first, second);
  if (!first.empty() || !second.empty()) throw Error(first.empty() ? second : first);
  return sides;
}

// Makes one run of each side, and pairs the two.
MeasuredRuns PairSides(std::array<Side, 2>&& sides, const Plan& plan, const PlacePair& places, const Stages& stages,
                       WorkerPool& pool) {
  auto& [target, golden] = sides;
  MeasuredRuns runs{.id = places.target.id};
  if (target.dumps.dumps != nullptr) {
    ascend::DumpRuns dumps = ascend::PairSides(std::move(target.dumps), std::move(golden.dumps),
                                               {.graphs = stages.graphs, .explain_missing = stages.explain_missing});
    runs.target = std::move(dumps.target);
    runs.golden = std::move(dumps.golden);
    runs.pairing = std::move(dumps.pairing);
    if (stages.prepare) stages.prepare(runs.target, runs.golden);
    return runs;
  }
  std::tie(runs.target, runs.golden) =
      places.Joins()
          ? shard::Join(std::move(target.runs), std::move(golden.runs), plan.sharding.value(), stages.pair, pool)
          : std::pair(std::move(target.runs.ranks[0].run), std::move(golden.runs.ranks[0].run));
  if (stages.prepare) stages.prepare(runs.target, runs.golden);
  if (stages.checkpoints && weights::AreCheckpoints(runs.target, runs.golden))
    weights::AddOtherSettings(runs.target, runs.golden);
  const bool of_backends =
      plan.target.traits.naming == Naming::kAutogradNodes && plan.golden.traits.naming == Naming::kAutogradNodes;
  runs.pairing = of_backends ? PairAcrossBackends(runs.target, runs.golden) : stages.pair(runs.target, runs.golden);
  if (places.Joins()) shard::UnpairLocalValues(runs.target, runs.golden, runs.pairing);
  return runs;
}

// Puts views of two implementations in the place of the runs, unless those are not of one model.
bool CompareAsPort(std::optional<port::Ground> ground, const port::Job& job, WorkerPool& pool, Progress* progress,
                   MeasuredRuns& runs) {
  if (!ground) return false;
  std::array<std::vector<Run>, 2> sides;
  sides[port::kTarget].push_back(std::move(runs.target));
  sides[port::kGolden].push_back(std::move(runs.golden));
  std::optional<MeasuredRuns> views = port::Compare(sides, *ground, job, pool, progress);
  if (views) {
    views->id = runs.id;
    runs = std::move(*views);
  } else {
    runs.target = std::move(sides[port::kTarget][0]);
    runs.golden = std::move(sides[port::kGolden][0]);
  }
  return views.has_value();
}

MeasuredRuns CompareSteps(std::array<Side, 2>&& sides, const Stages& stages, WorkerPool& pool, Progress* progress) {
  std::array<std::vector<Run>, 2> steps;
  for (const size_t side : {port::kTarget, port::kGolden}) {
    for (shard::Rank& step : sides[side].runs.ranks) steps[side].push_back(std::move(step.run));
  }
  const Run& target = steps[port::kTarget][0];
  const Run& golden = steps[port::kGolden][0];
  const port::Ground ground =
      port::GroundOf(target, golden, stages.pair(target, golden)).value_or(port::Ground::kOtherCode);
  std::optional<MeasuredRuns> views = port::Compare(steps, ground, stages.port.value(), pool, progress);
  if (!views) {
    Fail(
        "{}: does not have the steps of {}, and taken together they are not one model on the same inputs; record the "
        "same "
        "calls, or choose a step that both have with --steps",
        target.origin, golden.origin);
  }
  return std::move(*views);
}

// The golden is read again beside the sound run, and its values are found by their names.
void MeasureHealthyRun(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                       MeasuredRuns& runs) {
  const auto unit = std::ranges::find_if(plan.pairs, [&](const PlacePair& pair) {
    return pair.golden.path == places.golden.path && pair.golden.id.ToString() == places.golden.id.ToString();
  });
  std::unordered_map<std::string, Deviation> by_name;
  const MeasuredRuns sound =
      unit == plan.pairs.end() ? MeasuredRuns() : MeasureRuns(plan, *unit, stages, pool, nullptr);
  for (size_t index = 0; index < sound.pairing.values.size(); ++index) {
    const Difference difference = DifferenceOf(sound.pairing, sound.measurements, index);
    if (!difference.HasError() || sound.measurements.basis != runs.measurements.basis) continue;
    const std::string name = sound.golden.NameOf(*sound.pairing.values[index].golden);
    // A run that is itself of no use there cannot say what is sound.
    if (difference.error <= limits::kRuined)
      by_name[name] =
          difference.metrics != nullptr ? DeviationOf(*difference.metrics, false) : Deviation{difference.error};
  }
  if (by_name.empty()) {
    return runs.target.gaps.push_back(Format(
        "{}: has nothing that is near the golden's {}, so it sets no limits; give --healthy a sound run of the same "
        "model on the same inputs, recorded in the same way",
        plan.target.path.native(), runs.golden.origin));
  }
  for (const Operator& op : runs.golden.ops) {
    for (const Value& value : op.values) {
      const auto found = by_name.find(runs.golden.NameOf(value));
      runs.measurements.healthy.push_back(found == by_name.end() ? std::nullopt : std::optional(found->second));
    }
  }
}

}  // namespace

MeasuredRuns MeasureRuns(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                         Progress* progress) {
  if (places.are_steps) return CompareSteps(ReadSides(plan, places, stages, pool, progress), stages, pool, progress);
  MeasuredRuns runs = PairSides(ReadSides(plan, places, stages, pool, progress), plan, places, stages, pool);
  // A kernel dump has no call of the whole model, by which the passes of two implementations are lined up.
  const bool of_kernels =
      plan.target.traits.naming == Naming::kKernels || plan.golden.traits.naming == Naming::kKernels;
  const bool may_be_port =
      stages.port && !plan.healthy && !of_kernels && port::CanBePorted(runs.target) && port::CanBePorted(runs.golden);
  if (stages.port && stages.port->insists && !may_be_port)
    Fail("{}: --pairs needs two recordings or framework dumps with tensors; leave it out", plan.target.path.native());
  const std::optional<port::Ground> ground = !may_be_port ? std::nullopt
                                             : !stages.port->insists
                                                 ? port::GroundOf(runs.target, runs.golden, runs.pairing)
                                                 : port::Ground::kOtherCode;
  if (may_be_port && CompareAsPort(ground, *stages.port, pool, progress, runs)) return runs;
  if (stages.checkpoints && weights::AreCheckpoints(runs.target, runs.golden)) {
    const auto conversion = std::make_shared<weights::Conversion>(runs, stages.checkpoints->pairs_by_content, pool);
    runs.measurements = MeasurePairs(runs.target, runs.golden, runs.pairing, stages.measure, pool, progress);
    conversion->Examine(runs, stages.checkpoints->allows_quantization, pool);
    runs.conversion = conversion;
  } else {
    runs.measurements =
        MeasurePairs(runs.target, runs.golden, runs.pairing, stages.measure, pool, progress, stages.memo);
  }
  if (may_be_port && !ground && CompareAsPort(port::GroundOf(runs), *stages.port, pool, progress, runs)) return runs;
  if (plan.healthy) MeasureHealthyRun(*plan.healthy, places, stages, pool, runs);
  if (runs.target.detail != runs.golden.detail && runs.target.gaps.empty() && runs.golden.gaps.empty()) {
    runs.target.warnings.push_back(
        Format("{}: the target holds {} and the golden {}, so only statistics are compared; dump both with the same "
               "task for more",
               plan.target.path.native(), Holding(runs.target.detail), Holding(runs.golden.detail)));
  }
  return runs;
}

}  // namespace opdiff
