#include "compare/units.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include "base/text.h"
#include "compare/judged_runs.h"
#include "compare/options.h"
#include "diagnose/measurements.h"
#include "opdiff/error.h"
#include "port/grounds.h"
#include "read/raw/beside.h"
#include "read/recording/referred_weights.h"

namespace opdiff {
namespace {

// While it lives, notices when a tensor that was measured can no longer be read. Those who gather evidence go on
// without such a tensor, which could hide a fault or invent one.
class ReadWatch {
 public:
  explicit ReadWatch(MeasuredRuns& runs);
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch();

  // The message of one of the failures. Ask once the reading is over.
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  class WatchedTensor;
  using Opener = decltype(Run::open);

  Opener Watched(const Opener& open, const Value* ValuePair::*side);
  void Note(const char* failure);

  MeasuredRuns& runs_;
  Opener open_target_;
  Opener open_golden_;
  std::mutex mutex_;
  std::optional<std::string> failure_;
};

class ReadWatch::WatchedTensor final : public Tensor {
 public:
  WatchedTensor(TensorPtr tensor, ReadWatch& watch)
      : Tensor(tensor->dtype(), tensor->shape()), tensor_(std::move(tensor)), watch_(watch) {}

  Access access() const override { return tensor_->access(); }
  const std::byte* resident() const override { return tensor_->resident(); }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    try {
      tensor_->Read(first, count, out);
    } catch (const Error& error) {
      watch_.Note(error.what());
      throw;
    }
  }

 private:
  TensorPtr tensor_;
  ReadWatch& watch_;
};

ReadWatch::ReadWatch(MeasuredRuns& runs)
    : runs_(runs), open_target_(std::move(runs.target.open)), open_golden_(std::move(runs.golden.open)) {
  runs.target.open = Watched(open_target_, &ValuePair::target);
  runs.golden.open = Watched(open_golden_, &ValuePair::golden);
}

ReadWatch::~ReadWatch() {
  runs_.target.open = std::move(open_target_);
  runs_.golden.open = std::move(open_golden_);
}

ReadWatch::Opener ReadWatch::Watched(const Opener& open, const Value* ValuePair::*side) {
  if (!open) return nullptr;
  std::vector<bool> measured;  // By the value's id.
  for (size_t pair = 0; pair < runs_.measurements.outcomes.size(); ++pair) {
    if (runs_.measurements.Get<Metrics>(pair) == nullptr) continue;
    const size_t id = (runs_.pairing.values[pair].*side)->id;
    measured.resize(std::max(measured.size(), id + 1));
    measured[id] = true;
  }
  return [this, &open, measured = std::move(measured)](const Value& value) -> TensorPtr {
    if (value.id >= measured.size() || !measured[value.id]) return open(value);
    try {
      return std::make_shared<WatchedTensor>(open(value), *this);
    } catch (const Error& error) {
      Note(error.what());
      throw;
    }
  };
}

// It keeps the message that sorts first, so that the result does not depend on the threads.
void ReadWatch::Note(const char* failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_ || failure < *failure_) failure_ = failure;
}

// The units that are in hand together have this much JSON. They and their rows of the table take about as much memory.
constexpr uint64_t kLeastBatchBytes = 128 << 20;
// One thread pairs and blames a unit, so many cores need several large units at once.
constexpr uint64_t kBatchBytesPerThread = 16 << 20;
// So that few threads idle at the end of a batch.
constexpr size_t kUnitsPerThread = 4;
// Tiny units go on until a thread has this much JSON, as waking it would else cost more than its work.
constexpr uint64_t kLeastBytesPerThread = 512 << 10;

using Rank = std::optional<int64_t>;

// Only an index tells the size of its run before it is read. The other kinds use all threads by themselves.
std::optional<uint64_t> SizeBytes(const Plan& plan, const PlacePair& places) {
  if (plan.target.traits.index_name.empty() || plan.golden.traits.index_name.empty()) return std::nullopt;
  uint64_t total = 0;
  for (const std::span<const RunPlace> side : {places.TargetPlaces(), places.GoldenPlaces()}) {
    for (const RunPlace& place : side) {
      std::error_code error;
      const uint64_t size_bytes = std::filesystem::file_size(place.path, error);
      total += error ? 0 : size_bytes;
    }
  }
  return total;
}

// One unit on its way.
struct Work {
  size_t unit = 0;
  std::optional<HintFiles> hints;
  std::optional<MeasuredRuns> runs;
  std::optional<ReadWatch> watch;
  std::optional<JudgedRuns> judged;  // It is empty if the runs cannot be read.
  UnitRecord record;
  Handover handover;
};

// The steps of one rank.
struct Chain {
  std::vector<size_t> units;
  size_t known = 0;  // So many of them are in the history.
  History history;
};

class Units {
 public:
  Units(const Plan& plan, const Settings& settings, const HintFiles& hints, const UnitOutlets& outlets,
        WorkerPool& pool, Progress* progress)
      : plan_(plan), settings_(settings), hints_(hints), outlets_(outlets), pool_(pool), progress_(progress) {
    for (std::vector<size_t>& units : UnitsByRank(plan)) chains_[RankOf(units[0])].units.swap(units);
  }

  // How many of the first units may be in hand together.
  size_t BatchSize(std::span<const size_t> units) const {
    if (pool_.threads() == 1) return 1;
    const uint64_t most_bytes = std::max(kLeastBatchBytes, kBatchBytesPerThread * pool_.threads());
    uint64_t total_bytes = 0;
    for (size_t count = 0; count < units.size(); ++count) {
      if (count >= kUnitsPerThread * pool_.threads() && total_bytes >= kLeastBytesPerThread * pool_.threads())
        return count;
      total_bytes += SizeBytes(plan_, plan_.pairs[units[count]]).value_or(most_bytes);
      if (total_bytes > most_bytes) return std::max<size_t>(count, 1);
    }
    return units.size();
  }

  void Compare(std::span<const size_t> units) {
    std::vector<Work> batch(units.size());
    std::map<Rank, std::vector<Work*>> by_rank;
    for (size_t i = 0; i < units.size(); ++i) {
      batch[i].unit = units[i];
      by_rank[RankOf(units[i])].push_back(&batch[i]);
    }
    pool_.ForEach(by_rank.size(), [&](size_t index) {
      const auto& [rank, steps] = *std::next(by_rank.begin(), static_cast<ptrdiff_t>(index));
      CompareSteps(steps, chains_.at(rank), batch.size() == 1);
    });
    for (Work& work : batch) {
      if (work.handover) work.handover();
      outlets_.record(std::move(work.record));
    }
  }

 private:
  Rank RankOf(size_t unit) const { return plan_.pairs[unit].target.id.rank; }

  // Only the judge needs the steps in their order, and it takes the least time.
  void CompareSteps(const std::vector<Work*>& steps, Chain& chain, bool in_turn) {
    pool_.ForEach(steps.size(), [&](size_t step) {
      Measure(*steps[step], progress_);
      if (steps[step]->runs) GatherEvidence(*steps[step], chain);
    });
    for (Work* work : steps) {
      if (work->judged) Judge(*work, chain);
      if (chain.units[chain.known] == work->unit) ++chain.known;
      if (work->unit == chain.units.back()) chain.history = {};
    }
    pool_.ForEach(steps.size(), [&](size_t step) { Finish(*steps[step], in_turn); });
  }

  void Measure(Work& work, Progress* progress) {
    try {
      Stages stages = work.hints.emplace(hints_).MakeStages();
      stages.memo = &memo_;
      stages.read_target.verified = stages.read_golden.verified = &verified_;
      work.runs = MeasureRuns(plan_, plan_.pairs[work.unit], stages, pool_, progress);
    } catch (const Error& error) {
      work.record = RecordOfMessages({error.what()});
    }
  }

  void GatherEvidence(Work& work, const Chain& chain) const {
    work.runs->is_only_step = chain.units.size() == 1;
    work.watch.emplace(*work.runs);
    work.judged.emplace(*work.runs, settings_, pool_);
    if (const std::optional<std::string>& failure = work.watch->failure()) {
      work.record = RecordOfMessages({*failure + " (it could be read a moment earlier, so its run is not judged)"});
      work.judged.reset();
    }
  }

  void Judge(Work& work, Chain& chain) {
    History unknown;
    if (chain.units[chain.known] != work.unit && work.judged->Judge(unknown).needs_history) CatchUp(chain, work.unit);
    if (chain.units[chain.known] == work.unit) work.judged->Judge(chain.history);
  }

  // Makes the unit's record, and frees its runs.
  void Finish(Work& work, bool in_turn) const {
    if (work.judged) {
      work.record = work.judged->MakeRecord();
      if (outlets_.observer) work.handover = outlets_.observer(*work.runs, work.judged->diagnosis(), in_turn);
      if (const std::optional<std::string>& failure = work.watch->failure()) {
        work.record.share.warnings.push_back(
            *failure + " (it was compared and judged before that, but its pattern or picture may be missing)");
      }
    }
    work.record.hints = work.hints->Use();
    work.judged.reset();
    work.watch.reset();
    work.runs.reset();
    if (progress_ != nullptr) ++progress_->runs_done;
  }

  void CatchUp(Chain& chain, size_t unit) {
    for (; chain.units[chain.known] != unit; ++chain.known) {
      Work earlier{.unit = chain.units[chain.known]};
      Measure(earlier, nullptr);
      if (earlier.runs) JudgedRuns(*earlier.runs, settings_, pool_).Judge(chain.history);
    }
  }

  const Plan& plan_;
  const Settings& settings_;
  const HintFiles& hints_;
  const UnitOutlets& outlets_;
  WorkerPool& pool_;
  Progress* progress_;
  std::map<Rank, Chain> chains_;
  MeasureMemo memo_;
  VerifiedWeights verified_;
};

// One side may make in many steps the calls that the other makes in one, as a generation does. The first steps tell.
bool DividesStepsOtherwise(const Plan& plan, const CompareOptions& options) try {
  const auto& [target, golden] = std::tie(plan.target, plan.golden);
  const auto is_one_process = [](const Source& source) {
    return source.traits.naming == Naming::kCalls && RanksOf(source).size() <= 1;
  };
  const bool are_recordings = target.traits.has_call_sites_in_index && golden.traits.has_call_sites_in_index;
  if (!is_one_process(target) || !is_one_process(golden) || !target.lists_steps || !golden.lists_steps ||
      (target.runs.size() == golden.runs.size() && (target.runs.size() == 1 || !are_recordings)))
    return false;
  HintFiles hints(options);
  const Stages stages = hints.MakeStages();
  if (!stages.port || !options.healthy.empty()) return false;
  WorkerPool pool(1);
  const Run own = target.reader->Read(target.runs[0], {.call_sites = false}, pool, nullptr);
  const Run other = golden.reader->Read(golden.runs[0], {.call_sites = false}, pool, nullptr);
  return port::CanBePorted(own) && port::CanBePorted(other) &&
         port::GoesOnInSteps(own, other, stages.pair(own, other), target.runs.size() == golden.runs.size());
} catch (const Error&) {
  return false;  // Comparing reads it again, and reports it.
}

}  // namespace

Sides FindSides(const CompareOptions& options) {
  const auto target = [&] { return options.target_in_memory ? *options.target_in_memory : FindRuns(options.target); };
  const auto golden = [&] { return options.golden_in_memory ? *options.golden_in_memory : FindRuns(options.golden); };
  Sides sides{options.target_in_memory ? target() : FindRunsWithRawFiles(options.target, golden),
              options.golden_in_memory ? golden() : FindRunsWithRawFiles(options.golden, target)};
  RefuseIdleOptions(options, ModelKind::kNone);
  return sides;
}

Plan MakePlan(const Sides& sides, const CompareOptions& options) {
  Plan plan = MakePlan(sides.target, sides.golden, options.runs, options.settings.sharding);
  if (DividesStepsOtherwise(plan, options)) {
    plan.pairs = {{plan.target.runs[0], plan.golden.runs[0], plan.target.runs, plan.golden.runs, true}};
    // No step lacks its partner now.
    plan.gaps = MakePlanOfOne(sides.target, options.runs).gaps;
    AddMessages(sides.golden.gaps, plan.gaps);
  }
  if (options.healthy.empty()) return plan;
  const Source healthy = options.healthy_in_memory ? *options.healthy_in_memory : FindRuns(options.healthy);
  std::error_code ignored;
  if (!options.healthy_in_memory && std::filesystem::equivalent(options.healthy, options.target, ignored))
    Fail("{}: is the target itself, which would pass whatever it holds; give --healthy another run",
         options.healthy.native());
  plan.healthy = std::make_shared<Plan>(MakePlan(healthy, sides.golden, options.runs, options.settings.sharding));
  return plan;
}

std::vector<int64_t> RanksOf(const Source& source) {
  std::set<int64_t> ranks;
  for (const RunPlace& place : source.runs) {
    if (place.id.rank) ranks.insert(*place.id.rank);
  }
  return {ranks.begin(), ranks.end()};
}

std::vector<std::vector<size_t>> UnitsByRank(const Plan& plan) {
  std::map<Rank, std::vector<size_t>> by_rank;
  for (size_t unit = 0; unit < plan.pairs.size(); ++unit) by_rank[plan.pairs[unit].target.id.rank].push_back(unit);
  std::vector<std::vector<size_t>> ranks;
  ranks.reserve(by_rank.size());
  for (auto& [rank, units] : by_rank) ranks.push_back(std::move(units));
  return ranks;
}

void CompareUnits(const Plan& plan, std::span<const size_t> units, const Settings& settings, const HintFiles& hints,
                  const UnitOutlets& outlets, WorkerPool& pool, Progress* progress) {
  if (progress != nullptr) progress->runs_total = units.size();
  Units comparison(plan, settings, hints, outlets, pool, progress);
  while (!units.empty()) {
    const size_t count = comparison.BatchSize(units);
    comparison.Compare(units.first(count));
    units = units.subspan(count);
  }
}

std::vector<Finding> JudgeInTurn(const MeasuredRuns& runs, const Settings& settings, const Inspector* inspector,
                                 const UnitOutlets& outlets, WorkerPool& pool) {
  JudgedRuns judged(runs, settings, pool, inspector);
  History none;
  judged.Judge(none);
  outlets.record(judged.MakeRecord());
  if (outlets.observer) outlets.observer(runs, judged.diagnosis(), true)();
  return judged.diagnosis().findings;
}

void JudgeOneSide(const Plan& plan, const CompareOptions& options, HintFiles& hints, const UnitOutlets& outlets,
                  ModelQuality& quality, WorkerPool& pool, Progress* progress) {
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  const bool has_peers = !options.golden_model && RanksOf(plan.target).size() > 1;
  std::set<Rank> trained;
  VerifiedWeights verified;
  for (const PlacePair& places : plan.pairs) {
    MeasuredRuns runs{.id = places.target.id, .is_alone = !options.golden_model, .has_peers = has_peers};
    std::optional<Lockstep> lockstep;
    try {
      runs.target = plan.target.reader->Read(places.target, {.graph = options.graphs.target, .verified = &verified},
                                             pool, progress);
      if (runs.is_alone) {
        runs.pairing = PairValues(runs.target, runs.golden, std::vector<Partner>(runs.target.ops.size()));
      } else {
        lockstep.emplace(runs,
                         LockstepJob{options.settings, hints.MakeStages().pair, options.unrecorded_calls,
                                     options.models.error_budget, trained.contains(runs.id.rank)},
                         quality, pool);
        options.golden_model(*lockstep);
        lockstep->Finish();
        if (lockstep->course().has_gradients()) trained.insert(runs.id.rank);
      }
      JudgeInTurn(runs, options.settings, lockstep ? &*lockstep : nullptr, outlets, pool);
    } catch (const Error& error) {
      outlets.record(RecordOfMessages({error.what()}));
    }
    if (progress != nullptr) ++progress->runs_done;
  }
}

void CompareSamples(ModelPair& models, const Settings& settings, const UnitOutlets& outlets, WorkerPool& pool,
                    Progress* progress) {
  const auto judge = [&](const MeasuredRuns& runs, const Inspector* inspector) {
    return JudgeInTurn(runs, settings, inspector, outlets, pool);
  };
  ForEachSample(
      models.samples(), progress, [&](const Sample& sample) { models.Run(sample, judge); },
      [&](const std::string& gap) { outlets.record(RecordOfMessages({gap})); });
}

}  // namespace opdiff
