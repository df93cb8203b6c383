#include "shard/findings.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "diagnose/finding.h"
#include "match/op_type.h"
#include "run/entry_name.h"
#include "shard/coverage.h"
#include "shard/culprit.h"
#include "shard/symptoms.h"

namespace opdiff::shard {
namespace {

// In operators: how long after a suspect its effect may first be compared.
constexpr size_t kNear = 12;
constexpr size_t kDescribed = 64;

bool Encloses(const Run& run, size_t module, size_t op) {
  for (uint32_t above = run.ops[op].parent; above != kNoIndex; above = run.ops[above].parent) {
    if (above == module) return true;
  }
  return false;
}

class Placer {
 public:
  Placer(const MeasuredRuns& runs, Diagnosis& diagnosis, WorkerPool& pool)
      : runs_(runs), side_(*runs.target.sharding->side), diagnosis_(diagnosis), pool_(pool) {}

  void Run() && {
    for (size_t i = 0; i < diagnosis_.findings.size(); ++i) Place(diagnosis_.findings[i], i < kDescribed);
    for (const Suspect& suspect : side_.suspects) {
      if (suspect.error > 0 && !named_.contains(suspect.row)) AddFinding(suspect);
    }
  }

 private:
  const Value& ValueOf(const Finding& finding) const { return *runs_.pairing.values[finding.pair].target; }

  size_t RowOf(const Finding& finding) const {
    size_t row = ValueOf(finding).op;
    while (runs_.target.ops[row].name != finding.op && runs_.target.ops[row].parent != kNoIndex)
      row = runs_.target.ops[row].parent;
    return runs_.target.ops[row].name == finding.op ? row : ValueOf(finding).op;
  }

  // An operator's own evidence stands, unless the suspect lies inside it.
  const Suspect* SuspectFor(const Finding& finding) const {
    const size_t seen = ValueOf(finding).op;
    if (finding.cause != Cause::kKernel && finding.cause != Cause::kUndumpedCode && finding.cause != Cause::kInputData)
      return nullptr;
    const Suspect* found = nullptr;
    for (const Suspect& suspect : side_.suspects) {
      const bool inside = Encloses(runs_.target, seen, suspect.row);
      const bool wrong_input = ValueOf(finding).role == Role::kInput;
      const bool near =
          suspect.row < seen && seen - suspect.row <= kNear && (wrong_input || (suspect.of_weight && !finding.replay));
      if ((suspect.row == seen || inside || near) && (found == nullptr || suspect.row < found->row)) found = &suspect;
    }
    return found;
  }

  void Place(Finding& finding, bool described) {
    const Value& value = ValueOf(finding);
    const Cell& cell = *side_.by_value[value.id];
    size_t row = RowOf(finding);
    std::optional<size_t> member;
    if (described) member = MemberAtFault(side_.rows[value.op], cell, pool_);
    finding.run.rank = member ? cell.RankOf(*member).number : std::nullopt;
    finding.communicates = false;
    if (cell.form.placement.misfit) {
      finding.shards = MisfitText(cell);
    } else if (cell.IsTensor() && cell.form.Is(Level::kTensor, Cut::Kind::kReplica) && !cell.Alike(Level::kTensor)) {
      finding.shards = "the ranks hold different tensors where each should hold the whole one";
    }
    if (member && side_.members() > 1 && side_.ranks.size() > side_.grid.pipeline) {
      finding.shards = Format("the error lies in the {} of rank {} alone", cell.form.Divided() ? "share" : "copy",
                              finding.run.rank.value_or(0));
    }
    const bool vague = finding.pattern == Pattern::kRegion || finding.pattern == Pattern::kOther;
    if (const pattern::Found found = member && vague ? PatternOfShare(cell, *member) : std::nullopt) {
      finding.pattern = found->pattern;
      finding.particulars = found->particulars;
    }
    if (finding.cause == Cause::kReplica) {
      finding.shards = kStrayWeight;
      finding.pattern = Pattern::kParameter;
      finding.particulars.clear();
    }
    if (const Suspect* suspect = SuspectFor(finding)) {
      row = suspect->row;
      Blame(*suspect, finding);
    }
    named_.insert(row);
    UseOwnNames(side_.rows[row], member.value_or(0), finding);
  }

  void Blame(const Suspect& suspect, Finding& finding) const {
    finding.shards = suspect.words;
    const bool moves = suspect.row != RowOf(finding);
    if (suspect.rank || !side_.rows[suspect.row].communicates()) finding.run.rank = suspect.rank;
    if (!moves) return;
    const Operator& op = runs_.target.ops[suspect.row];
    finding.seen_at = runs_.target.OperatorOf(ValueOf(finding)).name;
    finding.op = op.name;
    finding.op_type = op.type;
    finding.call_site = UserFrame(runs_.target, op);
    finding.differences.clear();
    finding.module = op.kind == OpKind::kModule ? op.stem : "";
    finding.module_path = ModulePath(runs_.target, op);
    finding.golden_ops = GoldenNames(runs_, runs_.pairing.ops[suspect.row]);
    finding.cause = suspect.of_weight ? Cause::kWeight : Cause::kKernel;
    if (finding.pattern == Pattern::kInput) finding.pattern = Pattern::kOther;
    if (suspect.of_weight) finding.pattern = Pattern::kParameter;
  }

  // The joined run's names are those of one process, which no rank's dump need have.
  void UseOwnNames(const Row& row, size_t member, Finding& finding) const {
    const Operator& held = *(row.held[member] != nullptr ? row.held[member] : row.held[0]);
    const std::string_view own = held.name;
    if (const std::optional<std::string> path = ModulePath(held)) finding.module_path = path;
    if (side_.grid.pipeline > 1) {
      finding.shards += Format("{}in pipeline stage {}", finding.shards.empty() ? "" : "; ", row.stage);
      if (own != finding.op) finding.shards += Format(", and renumbered as {} in the tables", finding.op);
    }
    if (finding.tensor.starts_with(finding.op))
      finding.tensor = Format("{}{}", own, finding.tensor.substr(finding.op.size()));
    finding.op = own;
  }

  void AddFinding(const Suspect& suspect) {
    const size_t index = runs_.pairing.IndexOf(*FirstTensor(runs_.target.ops[suspect.row], Role::kOutput));
    std::vector<Finding>& findings = diagnosis_.findings;
    const auto later = std::ranges::find_if(findings, [&](const Finding& other) { return other.pair > index; });
    Finding& finding =
        *findings.insert(later, MakeFinding(runs_, runs_.pairing.ops[suspect.row], index, Cause::kKernel));
    finding.run.rank = suspect.rank;
    finding.particulars = "is wrong by the ranks' own records";
    finding.shards = suspect.words;
    diagnosis_.values[index] = {.state = State::kFaulty};
    UseOwnNames(side_.rows[suspect.row], 0, finding);
  }

  const MeasuredRuns& runs_;
  const Side& side_;
  Diagnosis& diagnosis_;
  WorkerPool& pool_;
  std::set<size_t> named_;  // The rows that have a finding.
};

}  // namespace

void DropReplays(const MeasuredRuns& runs, Evidence& evidence) {
  if (!runs.target.sharding || evidence.replays.empty()) return;
  const std::vector<Row>& rows = runs.target.sharding->side->rows;
  const std::vector<uint32_t> forward = ForwardRecords(runs.target);
  // Gradients are replayed from the forward and the backward record.
  std::vector<bool> unreplayable_call(rows.size());
  for (size_t op = 0; op < rows.size(); ++op) {
    if (rows[op].unreplayable && forward[op] != kNoIndex && rows[op].op.phase != Phase::kParameterGradient)
      unreplayable_call[forward[op]] = true;
  }
  for (size_t op = 0; op < rows.size(); ++op) {
    if (!rows[op].unreplayable && (forward[op] == kNoIndex || forward[op] == op || !unreplayable_call[forward[op]]))
      continue;
    for (const Value& value : runs.target.ops[op].values) evidence.replays[runs.pairing.IndexOf(value)].reset();
  }
}

void PlaceFindings(const MeasuredRuns& runs, Diagnosis& diagnosis, WorkerPool& pool) {
  if (runs.target.sharding) return Placer(runs, diagnosis, pool).Run();
  if (!runs.golden.sharding) return;
  for (Finding& finding : diagnosis.findings) {
    const Value* value = runs.pairing.values[finding.pair].golden;
    const Cell* cell = value == nullptr ? nullptr : runs.golden.sharding->side->by_value[value->id];
    if (cell != nullptr && cell->form.placement.misfit) finding.shards = MisfitText(*cell->partner);
  }
}

}  // namespace opdiff::shard
