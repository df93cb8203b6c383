#include "shard/side.h"

#include <algorithm>
#include <bit>

#include "base/format.h"
#include "base/text.h"
#include "base/hash.h"

namespace opdiff::shard {
namespace {

uint64_t HashOfStatistics(const Value& value) {
  uint64_t hash = Mix(1, value.elements());
  for (const Scalar& statistic : value.statistics)
    hash = Mix(hash, std::bit_cast<uint64_t>(statistic.Number().value_or(0) + 0.0));
  return hash;
}

}  // namespace

const Rank& Cell::RankOf(size_t member) const { return side->RankOf(stage, member); }

bool Cell::Alike(Level level) const {
  for (size_t member = 0; member < held.size(); ++member) {
    if (side->PlaceOf(member, level) == 0) continue;
    const Value* before = held[member - side->Stride(level)];
    if (held[member] == nullptr || before == nullptr) continue;
    if (held[member]->statistics != before->statistics || held[member]->shape() != before->shape()) return false;
  }
  return true;
}

uint64_t Cell::Identity() const {
  uint64_t hash = 0;
  for (const Value* value : held) hash = Mix(hash, value == nullptr ? 0 : HashOfStatistics(*value));
  return hash;
}

Cell* Row::First(Role role) const {
  const auto found =
      std::ranges::find_if(cells, [&](const Cell* cell) { return cell->role == role && cell->IsTensor(); });
  return found == cells.end() ? nullptr : *found;
}

Cell* Row::Find(Role role, std::string_view slot) const {
  const auto found =
      std::ranges::find_if(cells, [&](const Cell* cell) { return cell->role == role && cell->slot == slot; });
  return found == cells.end() ? nullptr : *found;
}

bool Row::Weighted() const {
  return op.phase == Phase::kForward &&
         std::ranges::any_of(cells, [](const Cell* cell) { return cell->is_weight && cell->lead->shape().size() > 1; });
}

bool Row::Reduces() const { return communicates() && Contains(type(), "reduce"); }

const Rank& Side::RankOf(size_t stage, size_t member) const {
  const size_t batch = PlaceOf(member, Level::kData) / passes;
  return ranks[grid.ranks[(stage * grid.data + batch) * grid.tensor + PlaceOf(member, Level::kTensor)]];
}

bool Side::ComparedAfter(size_t row) const {
  return std::ranges::any_of(std::span(rows).subspan(row + 1), [](const Row& later) {
    return later.partner != nullptr && !later.communicates() && later.op.phase == Phase::kForward;
  });
}

bool InStep(const Side& a, const Side& b, Level level) {
  return a.Width(level) > 1 && a.Width(level) == b.Width(level) && (level == Level::kTensor || a.passes == b.passes);
}

std::string NameOf(const Row& row, const Cell& cell) {
  // The lead's own name ends with its role and slot.
  const size_t member = static_cast<size_t>(std::ranges::find(cell.held, cell.lead) - cell.held.begin());
  const Run& run = cell.RankOf(member).run;
  return Format("{}{}", row.op.name, run.NameOf(*cell.lead).substr(run.OperatorOf(*cell.lead).name.size()));
}

}  // namespace opdiff::shard
