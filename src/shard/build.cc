#include "shard/build.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "run/entry_name.h"
#include "shard/assemble.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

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

Run Build(Side& side, Value (*make)(Run&, const Cell&)) {
  const Run& first = side.ranks[0].run;
  Run run;
  run.origin = side.origin;
  run.detail = side.detail;
  run.saved_by_hand = first.saved_by_hand;
  run.independent = first.independent;
  run.has_call_sites = first.has_call_sites;
  run.has_parents = first.has_parents;
  std::vector<uint32_t> first_site;
  for (size_t stage = 0; stage < side.grid.pipeline; ++stage) {
    first_site.push_back(static_cast<uint32_t>(run.call_sites.size()));
    std::ranges::copy(side.RankOf(stage, 0).run.call_sites, std::back_inserter(run.call_sites));
  }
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
    if (op.call_site != kNoIndex) op.call_site += first_site[row.stage];
    run.Add(op, values);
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

}  // namespace

Run Outline(Side& side) { return Build(side, OutlineValue); }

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

}  // namespace opdiff::shard
