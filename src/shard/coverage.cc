#include "shard/coverage.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "shard/assemble.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

// Batches that are not slices of the other side's must be copies of it.
void RequireSameData(const Side& side, const Side& other) {
  if (side.Width(Level::kData) == 1 || InStep(side, other, Level::kData)) return;
  size_t paired = 0;
  size_t unlike = 0;
  for (const Row& row : side.rows) {
    for (const Cell* cell : row.cells) {
      if (cell->partner == nullptr || !cell->IsTensor() || cell->is_weight) continue;
      if (cell->form.Is(Level::kData, Kind::kSlice) || cell->partner->form.Is(Level::kData, Kind::kSlice)) return;
    }
    const Cell* output = row.First(Role::kOutput);
    if (!row.Weighted() || output == nullptr || output->partner == nullptr) continue;
    ++paired;
    unlike += output->Alike(Level::kData) ? 0 : 1;
    if (paired == 1 && unlike == 0) return;
  }
  if (unlike == 0) return;
  Fail("{}: runs {} different batches, each as large as those of {}, which runs {}; give both sides the same data",
       side.origin, side.Width(Level::kData), other.origin, other.Width(Level::kData));
}

bool HoldsOnRank(const Side& side, const Row& row, size_t member) {
  for (size_t other = 0; other < row.held.size(); ++other) {
    if (row.held[other] != nullptr && &side.RankOf(row.stage, other) == &side.RankOf(row.stage, member)) return true;
  }
  return false;
}

}  // namespace

void RequireWholeRanks(const Side& side) {
  for (size_t index = 0; index < side.ranks.size(); ++index) {
    const Rank& rank = side.ranks[index];
    if (side.ranks.size() == 1) return;
    if (rank.number != static_cast<int64_t>(index)) {
      Fail(
          "{}: lacks rank {}, and its layout is not the other side's, so all ranks are needed; copy what is missing, "
          "and leave out any --ranks",
          side.origin, index);
    }
    if (!rank.run.gaps.empty()) Fail("{}. The ranks cannot be joined without it", rank.run.gaps[0]);
  }
}

std::string MisfitText(const Cell& cell) {
  return Format("the shapes fit no layout: the target has {}, and the golden {}", ShapesText(cell),
                ShapesText(*cell.partner));
}

void RequireFit(const Side& target, const Side& golden) {
  const bool both_sliced = target.grid.tensor > 1 && golden.grid.tensor > 1;
  size_t sliced = 0;
  size_t misfits = 0;
  std::string first;
  for (const Row& row : target.rows) {
    for (const Cell* cell : row.cells) {
      if (cell->partner == nullptr) continue;
      // Against other slices, those of too few ranks look like a tensor with less padding.
      const bool padded = both_sliced && (cell->form.placement.padded || cell->partner->form.placement.padded);
      const bool misfit = cell->form.placement.misfit;
      if ((misfit || padded) && misfits++ == 0) first = Format("in {}, {}", NameOf(row, *cell), MisfitText(*cell));
      sliced += !padded && (cell->form.Has(Kind::kSlice) || cell->partner->form.Has(Kind::kSlice)) ? 1 : 0;
    }
  }
  // A few are a fault of their operators, and are blamed as such.
  if (misfits <= sliced) {
    RequireSameData(target, golden);
    return RequireSameData(golden, target);
  }
  Fail(
      "{}: {}, as in {} of {} sharded tensors; copy any rank that is missing, and check that both runs have the same "
      "model and batch",
      target.origin, first, misfits, misfits + sliced);
}

void NoteMissingWork(Side& side, const Side& other) {
  const auto is_paired = [](const Row& row) { return row.partner != nullptr; };
  const auto last = std::find_if(side.rows.rbegin(), side.rows.rend(), is_paired);
  for (const Row& row : side.rows) {
    if (row.partner == nullptr || (!row.Weighted() && &row != &*last) || !side.gaps.empty()) continue;
    for (size_t member = 0; member < row.held.size() && side.gaps.empty(); ++member) {
      if (row.held[member] != nullptr || HoldsOnRank(side, row, member)) continue;
      side.gaps.push_back(Format("{}: lacks {}, which the other ranks have; check that it ran to the end",
                                 side.RankOf(row.stage, member).run.origin, row.held[0]->name));
    }
  }
  // Backward records come after them, and would seem to vouch for them.
  std::set<OpKind> dumped;
  for (const Row& row : other.rows) dumped.insert(row.op.kind);
  const auto layer = std::find_if(side.rows.rbegin(), side.rows.rend(), [&](const Row& row) {
    return (row.Weighted() && dumped.contains(row.op.kind)) ||
           (is_paired(row) && row.op.phase == Phase::kForward && row.op.kind == OpKind::kCall);
  });
  // Without its later stages, a pipeline may look like none.
  if (layer == side.rows.rend() || is_paired(*layer) || !other.Joined()) return;
  side.gaps.push_back(Format("{}: has no stage with {} of {}; copy any rank that is missing", other.origin,
                             layer->op.name, side.origin));
}

}  // namespace opdiff::shard
