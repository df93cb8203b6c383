#include "shard/bias.h"

#include <algorithm>

#include "base/format.h"
#include "shard/assemble.h"

namespace opdiff::shard {
namespace {

// In operators: the all-reduce, and perhaps a dropout or the end of a module, come between.
constexpr size_t kLatest = 6;

// Whether it can be added to each row of the output.
bool FitsAsBias(const Cell& cell, const Cell& output) {
  const Shape& shape = output.lead->shape();
  return cell.IsTensor() && cell.role != Role::kOutput && !shape.empty() && cell.lead->elements() > 0 &&
         HasElements(cell) == HasElements(output) && std::ranges::all_of(cell.held, [&](const Value* value) {
           return value == nullptr || value->shape() == Shape{shape.back()};
         });
}

Cell* BiasOf(const Row& row, const Cell& output) {
  const auto found =
      std::ranges::find_if(row.cells, [&](const Cell* cell) { return cell->is_weight && FitsAsBias(*cell, output); });
  return found == row.cells.end() || !row.Weighted() ? nullptr : *found;
}

}  // namespace

LateBias FindLateBias(const Side& side, size_t row) {
  const Row& own = side.rows[row];
  const Cell* output = own.First(Role::kOutput);
  const Cell* partners = output == nullptr ? nullptr : BiasOf(*own.partner, *output);
  if (partners == nullptr || side.grid.tensor == 1) return {};
  if (const Cell* given = BiasOf(own, *output)) return {own.op.kind == OpKind::kModule ? given : nullptr};
  for (size_t next = row + 1; next < std::min(side.rows.size(), row + kLatest); ++next) {
    if (side.rows[next].type() != "add") continue;
    for (const Cell* cell : side.rows[next].cells) {
      if (FitsAsBias(*cell, *output)) return {cell, true};
    }
  }
  return {partners, true};
}

const Cell* AdoptBias(Side& side, Row& row, const Cell& bias) {
  Cell* partners = BiasOf(*row.partner, *row.First(Role::kOutput));
  std::erase(row.cells, partners->partner);
  partners->partner = nullptr;
  if (bias.side != &side) {
    // It is borrowed, so only the tensors that follow can tell whether this side adds the right one.
    row.unreplayable = true;
    return &bias;
  }
  Cell& adopted = side.cells.emplace_back(bias);
  adopted.role = partners->role;
  adopted.slot = partners->slot;
  adopted.is_weight = true;
  adopted.partner = partners;
  partners->partner = &adopted;
  row.cells.insert(std::ranges::upper_bound(row.cells, adopted.role, {}, &Cell::role), &adopted);
  return &adopted;
}

void NoteBorrowedBias(Side& side) {
  const auto borrows = [&](const Cell* cell) {
    const Cell* bias = cell->form.bias;
    return bias != nullptr && bias->side != &side && bias->lead->statistics[kNorm].Number() != 0.0;
  };
  for (size_t index = side.rows.size(); index-- > 0;) {
    if (std::ranges::none_of(side.rows[index].cells, borrows)) continue;
    if (side.ComparedAfter(index)) return;
    return side.gaps.push_back(
        Format("{}: {} lacks the bias that the other side adds, and nothing after it is compared; check that it is "
               "added after the all-reduce, and dump that too",
               side.origin, side.rows[index].op.name));
  }
}

bool AddsBiasOnEachRank(const Row& row) {
  const Cell* output = row.First(Role::kOutput);
  const Cell* bias = output == nullptr ? nullptr : BiasOf(row, *output);
  return bias != nullptr && output->form.Is(Level::kTensor, Cut::Kind::kSum) && output->form.bias == nullptr &&
         !bias->form.Divided() && bias->Alike(Level::kTensor) && std::ranges::count(bias->held, nullptr) == 0 &&
         bias->lead->statistics[kNorm].Number().value_or(0) > 0;
}

}  // namespace opdiff::shard
