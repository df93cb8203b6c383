#include "shard/join.h"

#include <algorithm>

#include "base/format.h"
#include "shard/assemble.h"
#include "shard/bias.h"
#include "shard/build.h"
#include "shard/coverage.h"
#include "shard/grid.h"
#include "shard/infer.h"
#include "shard/reductions.h"
#include "shard/replicas.h"
#include "shard/stages.h"
#include "shard/sums.h"

namespace opdiff::shard {
namespace {

void Fill(Side& side, Ranks ranks) {
  side.origin = ranks.ranks.size() > 1 ? std::move(ranks.origin) : ranks.ranks[0].run.origin;
  side.ranks = std::move(ranks.ranks);
  RequireWholeRanks(side);
  for (const Rank& rank : side.ranks) {
    side.detail = std::min(side.detail, rank.run.detail);
    std::ranges::copy(rank.run.warnings, std::back_inserter(side.warnings));
    std::ranges::copy(rank.run.gaps, std::back_inserter(side.gaps));
  }
}

void Arrange(Side& side, const Side& other, const std::optional<ShardSettings::Widths>& stated) {
  side.grid =
      stated ? StatedGrid(side.ranks.size(), *stated, side.origin) : InferGrid(side.ranks, other.ranks, side.origin);
  const auto passes = [](const Side& of) { return std::max<size_t>(StartsOfPasses(of.ranks[0].run).size(), 1); };
  // Equally many passes pair one by one, and need not be micro-batches at all.
  side.passes = passes(side) == passes(other) ? 1 : passes(side);
  MakeRows(side, passes(side));
}

void FindPartners(Side& target, Side& golden, const Pairer& pair) {
  const Run target_outline = Outline(target);
  const Run golden_outline = Outline(golden);
  const Pairing pairing = pair(target_outline, golden_outline);
  for (size_t index = 0; index < target.rows.size(); ++index) {
    const OpPair& op = pairing.ops[index];
    if (!op.Paired() || op.reason == PairReason::kValues) continue;
    target.rows[index].partner = &golden.rows[static_cast<size_t>(op.golden - golden_outline.ops.data())];
    target.rows[index].partner->partner = &target.rows[index];
    for (const ValuePair& values : pairing.ValuesOf(op)) {
      if (!values.Paired() || golden.by_value[values.golden->id]->partner != nullptr) continue;
      target.by_value[values.target->id]->partner = golden.by_value[values.golden->id];
      golden.by_value[values.golden->id]->partner = target.by_value[values.target->id];
    }
  }
}

// An error is measured against the size of the golden's elements, which the mean of a sum does not give.
void SetAsideBareMeans(Side& golden) {
  for (Cell& cell : golden.cells) {
    if (cell.partner == nullptr || (HasElements(cell) && HasElements(*cell.partner))) continue;
    const bool summed = cell.form.Has(Cut::Kind::kSum) || cell.form.adds_copies;
    if (summed && !StatisticsOf(cell, cell.form).numbers[kNorm]) cell.form.placement.local = true;
  }
}

// Whether it is of the kind that packs, unpacks or averages what the ranks exchange.
bool IsGlue(const Row& row, size_t members) {
  const Cell* input = row.First(Role::kInput);
  const bool of_losses = input != nullptr && input->lead->elements() <= members;
  return row.op.Has(Trait::kPacks) || (of_losses && (row.type() == "sum" || row.type() == "mean"));
}

bool IsLocal(const Run& run, const Value& value) { return run.sharding && run.sharding->placements[value.id].local; }

}  // namespace

std::pair<Run, Run> Join(Ranks target_ranks, Ranks golden_ranks, const ShardSettings& settings, const Pairer& pair,
                         WorkerPool& pool) {
  // Cells point to the other side's, so both live as long as either run.
  const auto sides = std::make_shared<std::array<Side, 2>>();
  Side& target = (*sides)[0];
  Side& golden = (*sides)[1];
  Fill(target, std::move(target_ranks));
  Fill(golden, std::move(golden_ranks));
  Arrange(target, golden, settings.target);
  Arrange(golden, target, settings.golden);
  FindPartners(target, golden, pair);
  for (const std::string& pattern : InferForms(target, golden, settings.rules)) {
    target.warnings.push_back(
        Format("shards: '{}' matches no tensor that both sides have; a pattern spells whole parts of a name in "
               "tensors.csv, as qkv.*.weight does",
               pattern));
  }
  RequireEachCopy(target);
  RequireFit(target, golden);
  NoteMissingWork(target, golden);
  NoteMissingWork(golden, target);
  RequireReductions(target);
  RequireReductions(golden);
  NoteBorrowedBias(target);
  NoteBorrowedBias(golden);
  CheckAllReduces(target);
  CheckWeights(target);
  SetAsideBareMeans(golden);
  PickWorstCopies(target, pool);
  return {Whole({sides, &target}, false), Whole({sides, &golden}, true)};
}

void UnpairLocalValues(const Run& target, const Run& golden, Pairing& pairing) {
  for (ValuePair& pair : pairing.values) {
    if (pair.Paired() && (IsLocal(target, *pair.target) || IsLocal(golden, *pair.golden))) pair.golden = nullptr;
  }
}

bool IsEpilogue(const Run& run, size_t first) {
  if (!run.sharding) return false;
  const Side& side = *run.sharding->side;
  const auto rows = std::span(side.rows).subspan(first);
  const auto is_plain = [&](const Row& row) {
    const bool light =
        row.op.phase == Phase::kForward && !row.Weighted() && (row.partner != nullptr || IsGlue(row, side.members()));
    return row.op.kind == OpKind::kCall && (row.communicates() || light);
  };
  return std::ranges::all_of(rows, is_plain) && (side.passes > 1 || std::ranges::any_of(rows, &Row::communicates));
}

}  // namespace opdiff::shard
