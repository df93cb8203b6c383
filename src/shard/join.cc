#include "shard/join.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "run/operators.h"
#include "shard/assemble.h"
#include "shard/exchanges.h"
#include "shard/experts.h"
#include "shard/infer.h"
#include "shard/rows.h"
#include "shard/side.h"
#include "shard/sums.h"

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

constexpr size_t kNamesInANote = 6;

void Describe(Run& run, const Shape& shape, const Statistics& statistics, Value& value) {
  const Signature& own = *value.signature;
  value.signature = run.Intern(own.kind, own.type, own.dtype_name, shape);
  for (size_t i = 0; i < kStatisticCount; ++i)
    value.statistics[i] = statistics.numbers[i] ? Scalar::Float(*statistics.numbers[i]) : Scalar();
  value.checksum = {};
}

Value OutlineValue(Run& run, const Cell& cell) {
  Value value = *cell.lead;
  if (!cell.IsTensor()) return value;
  Statistics pooled = PooledStatistics(cell);
  if (pooled.numbers[kNorm]) *pooled.numbers[kNorm] /= std::sqrt(pooled.elements);
  Describe(run, Shape(value.shape().size(), 1), pooled, value);
  return value;
}

Value WholeValue(Run& run, const Cell& cell) {
  const Form& form = cell.form;
  size_t member = form.pick;
  while (cell.held[member] == nullptr) member = (member + 1) % cell.held.size();
  Value value = *cell.held[member];
  if (form.Divided()) Describe(run, ShapeOf(cell, form).value(), StatisticsOf(cell, form), value);
  if (!HasElements(cell)) value.file = {};
  return value;
}

// Operators keep their rows' indices, and Side::by_value gives the values' cells.
Run Build(Side& side, Value (*make)(Run&, const Cell&)) {
  const Run& first = side.ranks[0].run;
  Run run;
  run.origin = side.origin;
  run.detail = side.detail;
  run.saved_by_hand = first.saved_by_hand;
  run.independent = first.independent;
  run.has_call_sites = first.has_call_sites;
  run.has_parents = first.has_parents;
  run.shares_files = first.shares_files;
  std::map<const Run*, uint32_t> first_site;
  side.by_value.clear();
  std::vector<Value> values;
  for (const Row& row : side.rows) {
    values.clear();
    for (Cell* cell : row.cells) {
      Value& value = values.emplace_back(make(run, *cell));
      value.role = cell->role;
      value.slot = cell->slot;
      value.producer = kNoIndex;
      side.by_value.push_back(cell);
    }
    Operator op = row.op;
    const Run& lead = side.RankOf(row.stage, row.Lead()).run;
    const auto [sites, is_new] = first_site.try_emplace(&lead, run.call_sites.size());
    if (is_new) std::ranges::copy(lead.call_sites, std::back_inserter(run.call_sites));
    if (op.call_site != kNoIndex) op.call_site += sites->second;
    run.Add(op, values);
    run.ops.back().traits = row.op.traits;
  }
  return run;
}

// One line for each way in which weights are sliced, with the modules that have it.
std::vector<std::string> WeightNotes(const Side& side) {
  std::map<std::string, std::vector<std::string>> names;
  const bool has_modules =
      std::ranges::any_of(side.rows, [](const Row& row) { return row.op.kind == OpKind::kModule; });
  for (const Row& row : side.rows) {
    if (!row.Weighted() || has_modules != (row.op.kind == OpKind::kModule)) continue;
    for (const Cell* cell : row.cells) {
      if (!cell->is_weight || cell->lead->shape().size() < 2 || !cell->form.Is(Level::kTensor, Kind::kSlice)) continue;
      const std::string place = WithoutNumbers(has_modules ? row.op.path : row.op.stem);
      const size_t layer = place.rfind("*.");
      const std::string name = layer == std::string::npos ? place : place.substr(layer + 2);
      std::vector<std::string>& known = names[CutText(cell->form.placement.tensor)];
      if (std::ranges::count(known, name) == 0) known.push_back(name);
    }
  }
  std::vector<std::string> notes;
  notes.reserve(names.size());
  for (const auto& [cut, modules] : names)
    notes.push_back(Format("Each rank has a {} of the weights of {}.", cut, Listed(modules, kNamesInANote)));
  return notes;
}

RankLayout Summarize(const Side& side, bool is_golden) {
  RankLayout layout{.golden = is_golden,
                    .stated = side.grid.stated,
                    .tensor = static_cast<int64_t>(side.grid.tensor),
                    .pipeline = static_cast<int64_t>(side.grid.pipeline),
                    .data = static_cast<int64_t>(side.grid.data),
                    .micro_batches = static_cast<int64_t>(side.passes),
                    .notes = WeightNotes(side)};
  layout.notes.insert(layout.notes.end(), side.notes.begin(), side.notes.end());
  if (std::ranges::any_of(side.by_value, [](const Cell* cell) { return cell->form.placement.data.zigzag; }))
    layout.notes.emplace_back("Each rank has two parts of the sequence, in zigzag order.");
  for (const Cell* cell : side.by_value) {
    const Form& form = cell->form;
    if (!cell->IsTensor() || cell->partner == nullptr || !form.Placed()) continue;
    layout.sums += form.Has(Kind::kSum) ? 1 : 0;
    layout.slices += form.Divided() && !form.Has(Kind::kSum) ? 1 : 0;
    layout.replicas += !form.Divided() && !form.Has(Kind::kPaired) && side.members() > 1 ? 1 : 0;
  }
  if (layout.sums > 0 && side.detail != Detail::kElements)
    layout.notes.emplace_back(
        "Of a partial sum, statistics give the mean alone: its Max, Min and Norm are not compared.");
  return layout;
}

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

size_t Passes(const Side& side) { return std::max<size_t>(StartsOfPasses(side.ranks[0].run).size(), 1); }

void Arrange(Side& side, const Side& other, const std::optional<ShardSettings::Widths>& stated) {
  side.grid =
      stated ? StatedGrid(side.ranks.size(), *stated, side.origin) : InferGrid(side.ranks, other.ranks, side.origin);
  // Equally many passes pair one by one, and need not be micro-batches at all.
  side.passes = Passes(side) == Passes(other) ? 1 : Passes(side);
}

// A run whose tensors have a single element, and statistics that slicing does not change. It can be paired with the
// other side's before any form is known.
Run Outline(Side& side) {
  Run run = Build(side, OutlineValue);
  const std::vector<uint32_t> forward = ForwardRecords(run);
  for (size_t index = 0; index < forward.size(); ++index) side.rows[index].forward = forward[index];
  return run;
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

// The joined run, which keeps the side alive.
Run Whole(const std::shared_ptr<Side>& side, bool is_golden) {
  Run run = Build(*side, WholeValue);
  run.warnings = side->warnings;
  run.gaps = side->gaps;
  run.open = [side](const Value& value) {
    const Cell& cell = *side->by_value[value.id];
    return Assembled(cell, cell.form);
  };
  if (!side->Joined()) return run;
  Sharding sharding{.layout = Summarize(*side, is_golden), .side = side};
  sharding.placements.reserve(side->by_value.size());
  for (const Cell* cell : side->by_value) sharding.placements.push_back(cell->form.placement);
  run.sharding = std::make_shared<const Sharding>(std::move(sharding));
  return run;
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
    if (row.partner == nullptr || row.dealt || (!row.Weighted() && &row != &*last) || !side.gaps.empty()) continue;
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
  target.divides_otherwise = golden.divides_otherwise = DivideOtherwise(target, golden);
  MakeRows(target, Passes(target), DealtLists(target, golden));
  MakeRows(golden, Passes(golden), DealtLists(golden, target));
  FindPartners(target, golden, pair);
  for (const std::string& pattern : InferForms(target, golden, settings.rules)) {
    target.warnings.push_back(
        Format("shards: '{}' matches no tensor that both sides have; a pattern spells whole parts of a name in "
               "tensors.csv, as qkv.*.weight does",
               pattern));
  }
  RequireEachCopy(target);
  SetAsideExchanges(golden, target, pool);
  SetAsideExchanges(target, golden, pool);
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
  if (!rows.empty() && rows.front().optimizes) return true;
  const auto is_plain = [&](const Row& row) {
    const bool light =
        row.op.phase == Phase::kForward && !row.Weighted() && (row.partner != nullptr || IsGlue(row, side.members()));
    return row.op.kind == OpKind::kCall && (row.communicates() || light);
  };
  return std::ranges::all_of(rows, is_plain) && (side.passes > 1 || std::ranges::any_of(rows, &Row::communicates));
}

}  // namespace opdiff::shard
