#include "parts/merge.h"

#include <algorithm>
#include <map>
#include <memory>

#include "base/format.h"
#include "base/text.h"
#include "compare/conclusion.h"
#include "compare/units.h"
#include "parts/part_file.h"
#include "parts/saved.h"
#include "report/report_files.h"

namespace opdiff {
namespace {

// The parts that make up one comparison.
struct RollCall {
  std::vector<std::unique_ptr<PartReader>> parts;  // They are sorted by index, each once. There is at least one.
  std::vector<std::string> gaps;                   // One for each file that was left out, and one for all that lack.
};

using Parts = std::vector<std::unique_ptr<PartReader>>;

std::vector<Path> ListParts(std::span<const Path> paths, std::vector<std::string>& gaps) {
  std::vector<Path> files;
  for (const Path& path : paths) {
    std::vector<Path> found = IsFolder(path) ? ListFolder(path) : std::vector{path};
    if (IsFolder(path)) std::erase_if(found, [](const Path& file) { return file.extension() != kPartExtension; });
    if (found.empty())
      gaps.push_back(
          Format("{}: holds no part (*{}); give the folder that --part wrote to", path.native(), kPartExtension));
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

Parts OpenParts(const std::vector<Path>& files, WorkerPool& pool, std::vector<std::string>& gaps) {
  Parts parts(files.size());
  std::vector<std::string> failures(files.size());
  pool.ForEach(files.size(), [&](size_t index) {
    try {
      parts[index] = std::make_unique<PartReader>(files[index]);
    } catch (const Error& error) {
      failures[index] = error.what();
    }
  });
  std::ranges::remove_copy(failures, std::back_inserter(gaps), "");
  std::erase(parts, nullptr);
  return parts;
}

const PartReader& MostUsual(const Parts& parts) {
  std::map<std::string, size_t> counts;
  std::vector<const size_t*> by_part;
  for (const auto& part : parts) by_part.push_back(&++counts[Encode(part->head().job)]);
  return *parts[std::ranges::max_element(by_part, {}, [](const size_t* count) { return *count; }) - by_part.begin()];
}

// The options of `job` that `other` lacks.
std::string OwnOptions(const Job& job, const Job& other) {
  std::vector<std::string> own;
  for (const std::vector<std::string>& option : job.invocation.options) {
    if (option.empty() || std::ranges::count(other.invocation.options, option) > 0) continue;
    own.push_back(option.size() == 1 ? option[0] : Format("{} {}", option[0], option[1]));
  }
  if (job.node_local && !other.node_local) own.emplace_back("--node-local");
  return Listed(own);
}

// Returns the words that complete "was made ...".
std::string HowItDiffers(const Job& job, const Job& usual) {
  const Invocation& asked = job.invocation;
  if (job.version != usual.version) return Format("by opdiff {}, not {}", job.version, usual.version);
  if (asked.target != usual.invocation.target || asked.golden != usual.invocation.golden) {
    return Format("from {} and {}, not {} and {}", asked.target, asked.golden, usual.invocation.target,
                  usual.invocation.golden);
  }
  if (job.parts != usual.parts) return Format("as one of {}, not of {}", Counted(job.parts, "part"), usual.parts);
  if (const std::string more = OwnOptions(job, usual); !more.empty()) return Format("with {}", more);
  if (const std::string fewer = OwnOptions(usual, job); !fewer.empty()) return Format("without {}", fewer);
  if (asked.options != usual.invocation.options) return "with its options in another order";
  if (job.hints != usual.hints) return "from mappings, matrices or graphs with other content";
  return "from dumps with other runs, sizes or times of change";
}

// "0-3, 7 and 9".
std::string MissingIndices(const Parts& parts, uint32_t count) {
  std::vector<std::string> stretches;
  uint32_t next = 0;
  for (size_t at = 0; at <= parts.size(); ++at) {
    const uint32_t end = at < parts.size() ? parts[at]->head().index : count;
    if (end > next) stretches.push_back(end == next + 1 ? Format("{}", next) : Format("{}-{}", next, end - 1));
    next = end + 1;
  }
  return Listed(stretches, 50);
}

void NoteMissing(RollCall& roll) {
  const Job& job = roll.parts[0]->head().job;
  if (roll.parts.size() == job.parts) return;
  const bool one = roll.parts.size() + 1 == job.parts;
  const std::string indices = MissingIndices(roll.parts, job.parts);
  roll.gaps.push_back(Format("{}: {} {} of {} {} missing{}; make {} with --part {}/{}, and merge again",
                             job.invocation.target, one ? "part" : "parts", indices, job.parts, one ? "is" : "are",
                             indices == "0" ? " (parts count from 0)" : "", one ? "it" : "each", one ? indices : "I",
                             job.parts));
}

// Each path is a part, or a folder of parts. Where they are of several jobs, the one with the most parts counts.
// Throws Error if no part is sound.
RollCall CallRoll(std::span<const Path> paths, WorkerPool& pool) {
  RollCall roll;
  Parts parts = OpenParts(ListParts(paths, roll.gaps), pool, roll.gaps);
  if (parts.empty()) {
    Fail("{}{}", roll.gaps.at(0),
         roll.gaps.size() > 1 ? Format(" (and {} more cannot be read)", roll.gaps.size() - 1) : "");
  }
  const PartReader& usual = MostUsual(parts);
  const std::string usual_job = Encode(usual.head().job);
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return part->head().index; });
  for (auto& part : parts) {
    const PartHead& head = part->head();
    if (Encode(head.job) != usual_job) {
      roll.gaps.push_back(
          Format("{}: was made {}, unlike {}, so it is left out; remove it, or run all parts with one command line",
                 part->name(), HowItDiffers(head.job, usual.head().job), usual.name()));
    } else if (!roll.parts.empty() && roll.parts.back()->head().index == head.index) {
      roll.gaps.push_back(Format(
          "{}: repeats part {}, which {} holds, so it is left out; give each part once, and each task its own number",
          part->name(), head.number().ToString(), roll.parts.back()->name()));
    } else {
      roll.parts.push_back(std::move(part));
    }
  }
  NoteMissing(roll);
  return roll;
}

// The plan of a whole comparison, as its parts tell it.
struct Agenda {
  struct Turn {
    PartReader* part = nullptr;  // Its next unit is read.
    bool counts = true;          // Else another part has measured that run too.
  };

  std::vector<Turn> turns;  // They are in the order that one process would take.
  std::vector<std::string> gaps;
  std::vector<std::string> warnings;
  std::vector<int64_t> all_ranks;
};

using RunKey = std::pair<std::optional<int64_t>, std::optional<int64_t>>;

RunKey KeyOf(const RunId& run) { return {run.step, run.rank}; }

// All that any node saw of one side.
Source Together(const RollCall& roll, SeenSide PartHead::*side, std::vector<std::string>& gaps) {
  std::map<RunKey, std::pair<const SeenSide::Entry*, const PartReader*>> seen;
  for (const auto& part : roll.parts) {
    std::vector<std::string> unlike;
    const PartReader* other = nullptr;
    for (const SeenSide::Entry& entry : (part->head().*side).runs) {
      const auto& [first, first_part] = seen.try_emplace(KeyOf(entry.run), &entry, part.get()).first->second;
      if (first->size_bytes == entry.size_bytes) continue;
      unlike.push_back(Format("({})", entry.run.ToString()));
      other = first_part;
    }
    if (other == nullptr) continue;
    gaps.push_back(Format("{}: saw another {} than {} did, in {}; give every node the same dumps", part->name(),
                          (part->head().*side).path, other->name(), Listed(unlike)));
  }
  const SeenSide& first = roll.parts[0]->head().*side;
  Source source{.path = first.path, .lists_steps = first.lists_steps, .lists_ranks = true};
  for (const auto& [key, where] : seen) source.runs.push_back({where.first->run});
  if (source.runs.empty()) Fail("{}: lists no run; run that part again", roll.parts[0]->name());
  return source;
}

// The plan that one process would have made, had it seen every node's disk.
Plan PlanOfNodes(const RollCall& roll, Agenda& agenda) {
  const Job& job = roll.parts[0]->head().job;
  const Source target = Together(roll, &PartHead::target, agenda.gaps);
  const Source golden = Together(roll, &PartHead::golden, agenda.gaps);
  Plan plan = MakePlan(target, golden, {job.steps, job.ranks});
  agenda.all_ranks = RanksOf(target);
  agenda.gaps.insert(agenda.gaps.end(), plan.gaps.begin(), plan.gaps.end());
  agenda.warnings = plan.warnings;
  return plan;
}

void NoteUnmeasured(const Plan& plan, const std::map<RunKey, const PartReader*>& measured, Agenda& agenda) {
  std::vector<std::string> runs;
  for (const PlacePair& pair : plan.pairs) {
    if (!measured.contains(KeyOf(pair.target.id))) runs.push_back(Format("({})", pair.target.id.ToString()));
  }
  if (runs.empty()) return;
  agenda.gaps.push_back(Format(
      "{}: no part measured {}, as no node holds both sides of {}; put each rank's golden on the node of its target",
      plan.target.path.native(), Listed(runs, 8), runs.size() == 1 ? "it" : "them"));
}

Agenda AgendaOfNodes(const RollCall& roll) {
  Agenda agenda;
  const Plan plan = PlanOfNodes(roll, agenda);
  std::map<RunKey, const PartReader*> measured;
  std::multimap<RunKey, Agenda::Turn> turns;
  for (const auto& part : roll.parts) {
    const PartHead& head = part->head();
    agenda.warnings.insert(agenda.warnings.end(), head.warnings.begin(), head.warnings.end());
    std::vector<std::string> repeated;
    const PartReader* other = nullptr;
    for (const PartHead::Unit& unit : head.units) {
      const auto [first, is_new] = measured.try_emplace(KeyOf(unit.run), part.get());
      turns.emplace(KeyOf(unit.run), Agenda::Turn{part.get(), is_new});
      if (is_new) continue;
      repeated.push_back(Format("({})", unit.run.ToString()));
      other = first->second;
    }
    if (other == nullptr) continue;
    agenda.gaps.push_back(
        Format("{}: measured {} again, after {}; if the nodes share that folder, leave --node-local out", part->name(),
               Listed(repeated), other->name()));
  }
  for (const auto& [key, turn] : turns) agenda.turns.push_back(turn);
  NoteUnmeasured(plan, measured, agenda);
  return agenda;
}

Agenda MakeAgenda(const RollCall& roll) {
  const PartHead& first = roll.parts[0]->head();
  if (first.job.node_local) return AgendaOfNodes(roll);
  Agenda agenda{.gaps = first.gaps, .warnings = first.warnings, .all_ranks = first.all_ranks};
  std::map<uint64_t, PartReader*> by_order;
  for (const auto& part : roll.parts) {
    for (const PartHead::Unit& unit : part->head().units) {
      if (!by_order.emplace(unit.order, part.get()).second)
        Fail("{}: holds a run of {} too; run both parts again", part->name(), by_order[unit.order]->name());
    }
  }
  if (roll.gaps.empty() && by_order.size() != first.unit_count) {
    Fail("{}: is one of parts that hold {} of {}; run them all again", roll.parts[0]->name(), by_order.size(),
         Counted(first.unit_count, "run"));
  }
  for (const auto& [order, part] : by_order) agenda.turns.push_back({part});
  return agenda;
}

}  // namespace

Result MergeParts(std::span<const Path> paths, const std::optional<Path>& output, WorkerPool& pool, Progress* progress,
                  const std::vector<std::string>& gaps) {
  std::optional<ReportFiles> files;
  if (output) files.emplace(*output);
  const RollCall roll = CallRoll(paths, pool);
  const Agenda agenda = MakeAgenda(roll);
  const Job& job = roll.parts[0]->head().job;
  const Settings settings{
      .include = job.include, .ignore = job.ignore, .tolerances = job.tolerances, .explain = job.explain};
  Conclusion conclusion(job.invocation.target, settings, agenda.all_ranks);
  conclusion.Add(RecordOfMessages(gaps));
  conclusion.Add(RecordOfMessages(roll.gaps));
  conclusion.Add(RecordOfMessages(agenda.gaps, agenda.warnings));
  if (progress != nullptr) progress->runs_total = agenda.turns.size();
  for (const Agenda::Turn& turn : agenda.turns) {
    UnitRecord record = turn.part->ReadUnit(files && turn.counts ? &*files : nullptr);
    if (turn.counts) conclusion.Add(std::move(record));
    if (progress != nullptr) ++progress->runs_done;
  }
  Result result = std::move(conclusion).Finish();
  if (files) files->Commit(result, job.invocation);
  return result;
}

}  // namespace opdiff
