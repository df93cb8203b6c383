#include "shard/replicas.h"

#include <algorithm>
#include <limits>
#include <set>

#include "measure/measure.h"
#include "opdiff/error.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

constexpr double kWorst = std::numeric_limits<double>::infinity();

// Statistics may agree where checksums do not.
double ErrorOfRecords(const Cell& cell, const Form& form, const Form& other) {
  const double error = Distance(StatisticsOf(cell, form), StatisticsOf(*cell.partner, other));
  const Value* own = cell.held[form.pick];
  const Value* partners = cell.partner->held[other.pick];
  const bool unequal = !form.Divided() && own != nullptr && partners != nullptr && own->checksum != partners->checksum;
  return error + (unequal ? std::numeric_limits<float>::min() : 0);
}

// Returns whether the copies differ.
bool PickWorst(Cell& cell, WorkerPool& pool) {
  const std::vector<size_t> picks = Picks(cell, cell.form);
  if (picks.size() < 2) return false;
  std::vector<double> errors(picks.size());
  for (size_t i = 0; i < picks.size(); ++i) errors[i] = ErrorOfPick(cell, picks[i], pool);
  const auto worst = std::ranges::max_element(errors);
  const bool differ = *worst != std::ranges::min(errors);
  cell.form.pick = picks[static_cast<size_t>(worst - errors.begin())];
  cell.partner->form = PartnerFor(cell, cell.form.pick);
  return differ;
}

bool Comparable(const Cell& cell) {
  return cell.partner != nullptr && cell.IsTensor() && cell.partner->IsTensor() && cell.form.Placed();
}

// ShapeOf falls back on other members, so it is asked about those of this pick alone.
bool Joins(const Cell& cell, size_t pick) {
  Form form = cell.form;
  form.pick = pick;
  if (!ShapeOf(cell, form)) return false;
  Cell own = cell;
  for (const Level level : kLevels) {
    if (!form.Is(level, Cut::Kind::kPaired) && !(level == Level::kData && form.Is(level, Cut::Kind::kReplica)))
      continue;
    for (size_t member = 0; member < own.held.size(); ++member) {
      if (cell.side->PlaceOf(member, level) != cell.side->PlaceOf(pick, level)) own.held[member] = nullptr;
    }
  }
  // A micro-batch may well lack the operator altogether.
  return std::ranges::count(own.held, nullptr) == std::ssize(own.held) || ShapeOf(own, form);
}

bool EachCopyJoins(const Cell& cell) {
  return !cell.form.Divided() ||
         std::ranges::all_of(Picks(cell, cell.form), [&](size_t pick) { return Joins(cell, pick); });
}

// What the picks of one row have shown so far.
struct Picked {
  std::set<size_t> picks;
  bool divided = false;
  bool inputs_differ = false;
};

void PickInRow(Row& row, bool weights, Picked& picked, WorkerPool& pool) {
  for (Cell* cell : row.cells) {
    if (!cell->IsTensor() && cell->form.pick != 0) row.unreplayable = true;
    if (!Comparable(*cell) || (cell->is_weight || cell->partner->is_weight) != weights) continue;
    const bool differ = PickWorst(*cell, pool);
    // Members in step have all been tried by now. Otherwise the golden's copies may be the ones that differ.
    if (!cell->form.Has(Cut::Kind::kPaired)) PickWorst(*cell->partner, pool);
    if (differ || cell->form.Has(Cut::Kind::kPaired)) picked.picks.insert(cell->form.pick);
    picked.divided = picked.divided || cell->form.Divided();
    picked.inputs_differ = picked.inputs_differ || (differ && cell->role != Role::kOutput);
  }
  row.unreplayable = row.unreplayable || picked.picks.size() > 1 || (picked.inputs_differ && picked.divided);
}

}  // namespace

Form PartnerFor(const Cell& cell, size_t pick) {
  Form other = cell.partner->form;
  const Side& side = *cell.partner->side;
  size_t member = 0;
  for (const Level level : kLevels) {
    const bool in_step = cell.form.Is(level, Cut::Kind::kPaired);
    member += side.Stride(level) * (in_step ? cell.side->PlaceOf(pick, level) : side.PlaceOf(other.pick, level));
  }
  other.pick = member;
  return other;
}

double ErrorOfPick(const Cell& cell, size_t pick, WorkerPool& pool) {
  Form form = cell.form;
  form.pick = pick;
  const Form other = PartnerFor(cell, pick);
  const std::optional<Shape> shape = ShapeOf(cell, form);
  const std::optional<Shape> partners = ShapeOf(*cell.partner, other);
  if (!shape || !partners || CountElements(*shape) != CountElements(*partners)) return kWorst;
  if (!HasElements(cell) || !HasElements(*cell.partner)) return ErrorOfRecords(cell, form, other);
  try {
    const Metrics metrics =
        Measure(*Assembled(cell, form), *Assembled(*cell.partner, other), {.skip_masks = true}, pool);
    if (metrics.nonfinite_mismatches > 0) return std::numeric_limits<double>::max();
    return metrics.golden_norm > 0 ? metrics.RelativeError() : metrics.distance;
  } catch (const Error&) {
    return kWorst;  // So it is picked, and measuring reports it.
  }
}

void RequireEachCopy(Side& target) {
  for (Row& row : target.rows) {
    for (Cell* cell : row.cells) {
      if (!Comparable(*cell) || (EachCopyJoins(*cell) && EachCopyJoins(*cell->partner))) continue;
      for (Cell* own : {cell, cell->partner}) {
        own->form = {{.misfit = true}};
        own->error = 1;
      }
      row.unreplayable = true;
    }
  }
}

void PickWorstCopies(Side& target, WorkerPool& pool) {
  std::vector<Picked> picked(target.rows.size());
  // A sum reads the form of its bias, which may lie in another row. So all weights are settled first.
  for (const bool weights : {true, false})
    pool.ForEach(target.rows.size(), [&](size_t row) { PickInRow(target.rows[row], weights, picked[row], pool); });
}

}  // namespace opdiff::shard
