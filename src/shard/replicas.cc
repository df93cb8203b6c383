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
  std::vector<size_t> picks = Picks(cell, cell.form);
  std::erase_if(picks, [&](size_t pick) {
    Form form = cell.form;
    form.pick = pick;
    return !ShapeOf(cell, form);
  });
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
  return cell.partner != nullptr && cell.IsTensor() && cell.partner->IsTensor() && !cell.form.placement.local &&
         !cell.form.placement.misfit;
}

void PickInRow(Row& row, WorkerPool& pool) {
  std::set<size_t> picks;
  bool divided = false;
  bool inputs_differ = false;
  for (Cell* cell : row.cells) {
    if (!cell->IsTensor() && cell->form.pick != 0) row.torn = true;
    if (!Comparable(*cell)) continue;
    const bool differ = PickWorst(*cell, pool);
    // Members in step have all been tried by now. Otherwise the golden's copies may be the ones that differ.
    if (!cell->form.Has(Cut::Kind::kPaired)) PickWorst(*cell->partner, pool);
    if (differ || cell->form.Has(Cut::Kind::kPaired)) picks.insert(cell->form.pick);
    divided = divided || cell->form.Divided();
    inputs_differ = inputs_differ || (differ && cell->role != Role::kOutput);
  }
  row.torn = row.torn || picks.size() > 1 || (inputs_differ && divided);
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

void PickWorstCopies(Side& target, WorkerPool& pool) {
  pool.ForEach(target.rows.size(), [&](size_t row) { PickInRow(target.rows[row], pool); });
}

}  // namespace opdiff::shard
