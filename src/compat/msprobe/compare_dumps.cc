#include "compat/msprobe/compare_dumps.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "base/file.h"
#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compare/gaps.h"
#include "compare/mapping_files.h"
#include "compare/right_matmul.h"
#include "compat/msprobe/consistent.h"
#include "compat/timestamp.h"
#include "formats/text/json.h"
#include "match/by_name.h"
#include "match/keys.h"
#include "match/mapping.h"
#include "match/pairing.h"
#include "read/msprobe/context.h"

namespace opdiff::msprobe {
namespace {

bool HasLayers(const Run& run, Mappings& mappings) {
  if (run.has_parents) return true;
  mappings.Warn(
      Format("{}: its construct.json is absent or empty, so -lm pairs by name; dump with level L0 or mix", run.origin));
  return false;
}

void AppendYamlText(std::string& out, std::string_view text) {
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  uint8_t unusual = 0;
  for (const char c : text) unusual |= is_letter(c) || (c >= '-' && c <= '9') || c == '_' ? 0 : 1;
  // A word without a dot might read as null or true.
  if (unusual != 0 || text.find('.') == std::string_view::npos || !is_letter(text[0]))
    return AppendJsonString(out, text);
  out += text;
}

// Pairs by name, as -fm and the mappings change it. Unlike in msprobe, every option that is given takes part: the layer
// mapping pairs first, the names pair what it left, and the data mapping has the last word.
Pairing PairRows(const Run& target, const Run& golden, bool fuzzy, Mappings& mappings) {
  const bool by_layer = mappings.layer && HasLayers(target, mappings) && HasLayers(golden, mappings);
  const bool by_keys = fuzzy || mappings.cell || mappings.api;
  Pairing pairing;
  if (by_layer || by_keys) {
    std::vector<Partner> partners(target.ops.size());
    if (by_layer) PairByKeys(target, golden, KeysByLayer(target, golden, *mappings.layer), KeyRule::kInTurn, partners);
    const NameKeys names = by_keys ? KeysByName(target, golden, mappings) : NameKeys();
    if (by_keys) PairByKeys(target, golden, names.keys, fuzzy ? KeyRule::kAligned : KeyRule::kByNumber, partners);
    pairing = PairValues(target, golden, partners);
    if (mappings.api) ApplyLinks(target, golden, ApiLinks(pairing, names.api_entries, *mappings.api), pairing);
  } else {
    pairing = PairByName(target, golden);
  }
  if (mappings.data) ApplyLinks(target, golden, DataLinks(target, golden, *mappings.data), pairing);
  return pairing;
}

// Writes each target row with its partner, or N/A, as a file for -dm.
void WriteDataMapping(const Run& target, const Run& golden, const Pairing& pairing, const Path& path) {
  constexpr size_t kPieceBytes = 256 << 10;
  constexpr size_t kLongestPlainKey = 1000;  // YAML wants a "?" before a longer one.
  OutputFile file(path);
  std::string text;
  std::string scratch;
  for (const ValuePair& pair : pairing.values) {
    if (pair.target == nullptr) continue;
    const size_t start = text.size();
    AppendYamlText(text, RowName(target, *pair.target, scratch));
    if (text.size() - start > kLongestPlainKey) text.insert(start, "? ") += '\n';
    text += pair.Paired() ? ": " : ": N/A";
    if (pair.Paired()) AppendYamlText(text, RowName(golden, *pair.golden, scratch));
    text += '\n';
    if (text.size() < kPieceBytes) continue;
    file.Write(text);
    text.clear();
  }
  file.Write(text);
  file.Commit();
}

void RequireDump(const Source& source) {
  if (source.traits.naming == Naming::kCalls) return;
  Fail(
      "{}: is not a dump with a dump.json or debug.json; for Ascend operator dumps add -m offline_data, torchair or "
      "atb, for MindSpore's kernel dumps --rank, for models -m offline_model, and to compare tensor files, run: opdiff "
      "TARGET GOLDEN",
      source.path.native());
}

struct FileNames {
  std::string stem;  // The table's name starts with this.
  Path entries;
  Path data_mapping;
};

class Comparison {
 public:
  Comparison(const CompareFlags& flags, WorkerPool& pool, const Log& log, Progress* progress)
      : flags_(flags),
        pool_(pool),
        log_(log),
        progress_(progress),
        mappings_(ReadMappings({flags.data_mapping, flags.cell_mapping, flags.api_mapping, flags.layer_mapping})),
        matmul_(flags.right_matmul) {}

  CompareOutcome Compare() && {
    const std::vector<Path> target_modes = FindModeFolders(flags_.target);
    const std::vector<Path> golden_modes = FindModeFolders(flags_.golden);
    if (target_modes.empty() || golden_modes.empty()) {
      ComparePaths(flags_.target, flags_.golden, flags_.output, false);
    } else {
      for (const char* mode : {"graph", "pynative"}) {
        if (IsFolder(flags_.target / mode) || IsFolder(flags_.golden / mode)) CompareMode(mode);
      }
    }
    AddMessages(mappings_.AllWarnings(), outcome_.warnings);
    AddMessages(matmul_.Warnings(), outcome_.warnings);
    return std::move(outcome_);
  }

 private:
  void CompareMode(const char* mode) {
    try {
      ComparePaths(flags_.target / mode, flags_.golden / mode, flags_.output / mode, true);
    } catch (const Error& error) {
      AddMessages({error.what()}, outcome_.failures);
    }
  }

  void ComparePaths(const Path& target, const Path& golden, const Path& output, bool always_by_step) {
    const Plan plan = MakePlan(target, golden);
    RequireDump(plan.target);
    RequireDump(plan.golden);
    AddMessages(plan.warnings, outcome_.warnings);
    AddMessages(plan.gaps, outcome_.failures);
    if (progress_ != nullptr) progress_->runs_total += plan.pairs.size();
    const bool by_step = always_by_step || plan.pairs.front().target.id.step != plan.pairs.back().target.id.step;
    for (auto first = plan.pairs.begin(); first != plan.pairs.end();) {
      const std::optional<int64_t> step = first->target.id.step;
      const auto end =
          std::find_if(first, plan.pairs.end(), [&](const auto& pair) { return pair.target.id.step != step; });
      CompareStep(plan, {first, end}, by_step ? output / Format("step{}", step.value_or(0)) : output);
      first = end;
    }
  }

  void CompareStep(const Plan& plan, std::span<const PlacePair> ranks, const Path& folder) {
    FirstDifference search;
    Analysis analysis;
    std::optional<ReservedTimestamp> time;
    for (const PlacePair& places : ranks) {
      try {
        const MeasuredRuns runs = Measure(plan, places);
        if (!time) time.emplace(folder, start_);
        const FileNames names = Names(folder, time->text(), places, runs.target.saved_by_hand, ranks.size() > 1);
        if (flags_.layer_mapping) {
          WriteDataMapping(runs.target, runs.golden, runs.pairing, names.data_mapping);
          outcome_.data_mappings.push_back(names.data_mapping);
        }
        if (flags_.diff_analyze) {
          analysis.ranks.push_back(Analyze(runs, names.entries));
          search.AddRank(runs.target, runs.id.rank.value_or(0), analysis.ranks.back().verdicts.differs,
                         [&](const Operator& op) { return DescribeEntry(runs, op); });
        } else {
          const TableOutputs& table = outcome_.tables.emplace_back(
              WriteOutputs(runs, flags_, folder, names.stem, pool_, log_, consistent_.get()));
          CheckSomethingCompared(runs, table.counts.paired, table.counts.compared, table.counts.tensors,
                                 table.parts[0]);
        }
      } catch (const Error& error) {
        AddMessages({error.what()}, outcome_.failures);
      }
      if (progress_ != nullptr) ++progress_->runs_done;
    }
    if (analysis.ranks.empty()) return;
    analysis.suspects = std::move(search).Find();
    if (!analysis.suspects.empty()) {
      const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
      analysis.path = folder / Format("diff_analyze_{}.json", now.count());
      WriteSuspects(analysis.suspects, analysis.path);
    }
    outcome_.analyses.push_back(std::move(analysis));
  }

  MeasuredRuns Measure(const Plan& plan, const PlacePair& places) {
    const bool layers = flags_.layer_mapping.has_value();
    const Stages stages{
        .read_target = {.call_sites = flags_.stack_file.empty() && (flags_.stack_column || layers), .parents = layers},
        .read_golden = {.call_sites = layers, .parents = layers},
        .prepare = [&](Run& target, Run& golden) { Prepare(target, golden); },
        .pair =
            [&](const auto& target, const auto& golden) {
              return consistent_ ? consistent_->Pair(target, golden)
                                 : PairRows(target, golden, flags_.fuzzy, mappings_);
            }};
    MeasuredRuns runs = MeasureRuns(plan, places, stages, pool_, progress_);
    for (const auto* run : {&runs.target, &runs.golden}) {
      AddMessages(run->warnings, outcome_.warnings);
      AddMessages(run->gaps, outcome_.failures);
    }
    WarnOfEarlyEnd(runs);
    return runs;
  }

  // The table shows this only in its last rows.
  void WarnOfEarlyEnd(const MeasuredRuns& runs) {
    const std::vector<Operator>& golden = runs.golden.ops;
    const Operator* reached = nullptr;
    for (const OpPair& op : runs.pairing.ops) {
      if (op.Paired() && (reached == nullptr || op.golden > reached)) reached = op.golden;
    }
    if (reached == nullptr || reached == &golden.back() || !runs.pairing.ops[runs.target.ops.size() - 1].Paired())
      return;
    outcome_.warnings.push_back(Format("{}: ends at {}, but {} goes on with {}; check that both ran to the end",
                                       runs.target.origin, runs.target.ops.back().name, runs.golden.origin,
                                       Counted(static_cast<uint64_t>(&golden.back() - reached), "more operator")));
  }

  void ReadStackFile(Run& target) {
    ReadCallSites(flags_.stack_file, target);
    const auto has_stack = [](const Operator& op) { return op.call_site != kNoIndex; };
    if (!target.has_call_sites || std::ranges::any_of(target.ops, has_stack)) return;
    outcome_.warnings.push_back(Format("{}: gives no operator a stack; set stack_path to the stack.json of {}",
                                       flags_.stack_file.native(), target.origin));
  }

  void Prepare(Run& target, Run& golden) {
    if (!flags_.stack_file.empty()) ReadStackFile(target);
    for (Run* run : {&target, &golden}) {
      if (flags_.diff_analyze && run->detail == Detail::kElements) run->detail = Detail::kStatistics;
    }
    matmul_.Apply(target, golden);
    if (flags_.backend.empty()) return;
    consistent_ = std::make_unique<ConsistentCheck>(flags_.backend, flags_.xlsx);
    consistent_->Prepare(target, golden);
  }

  FileNames Names(const Path& folder, const std::string& time, const PlacePair& places, bool debug,
                  bool several_ranks) const {
    std::string rank_folder = places.target.path.parent_path().filename();
    const bool named = IsFolder(flags_.target) && (rank_folder.starts_with("rank") || rank_folder.starts_with("proc"));
    if (flags_.edition == Edition::k1) rank_folder += "-" + places.golden.path.parent_path().filename().native();
    const std::string rank = named ? rank_folder + "_" : "";
    const std::string stem = Format("{}compare_result{}_{}{}", debug ? "debug_" : "", flags_.suffix, rank, time);
    return {stem, folder / (stem + ".json"),
            folder / Format("data_mapping_{}{}.yaml", several_ranks ? rank : "", time)};
  }

  WrittenEntries Analyze(const MeasuredRuns& runs, const Path& path) {
    EntryVerdicts verdicts = WriteEntries(runs, path, pool_);
    CheckSomethingCompared(runs, verdicts.paired, verdicts.compared, verdicts.not_compared, path);
    return {path, std::move(verdicts)};
  }

  void CheckSomethingCompared(const MeasuredRuns& runs, uint64_t paired, uint64_t compared, uint64_t tensors,
                              const Path& path) {
    if (paired == 0) {
      outcome_.failures.push_back(NothingPairs(runs.target, runs.golden));
    } else if (compared == 0 && tensors > 0) {
      outcome_.failures.push_back(Format("{}: nothing was compared; the Err_message column of {} gives the reasons",
                                         runs.target.origin, path.native()));
    }
  }

  const CompareFlags& flags_;
  WorkerPool& pool_;
  const Log& log_;
  Progress* progress_;
  const std::time_t start_ = std::time(nullptr);
  Mappings mappings_;
  RightMatmul matmul_;
  std::unique_ptr<ConsistentCheck> consistent_;  // Of the runs in hand.
  CompareOutcome outcome_;
};

}  // namespace

CompareOutcome CompareDumps(const CompareFlags& flags, WorkerPool& pool, const Log& log, Progress* progress) {
  CheckOutputFolder(flags.output);
  return Comparison(flags, pool, log, progress).Compare();
}

}  // namespace opdiff::msprobe
