#include "shard/rows.h"

#include <algorithm>
#include <map>

#include "match/op_type.h"
#include "match/sequence.h"
#include "shard/grid.h"

namespace opdiff::shard {
namespace {

// A pass begins before its first layer, with the operators that also come before the first pass's.
std::vector<uint32_t> Beginnings(const Run& run) {
  std::vector<uint32_t> starts = StartsOfPasses(run);
  for (size_t pass = 1; pass < starts.size(); ++pass) {
    for (uint32_t like = starts[0]; like > 0 && starts[pass] > starts[pass - 1] + 1; --like, --starts[pass]) {
      const Operator& before = run.ops[starts[pass] - 1];
      if (before.stem != run.ops[like - 1].stem || before.phase != Phase::kForward) break;
    }
  }
  return starts;
}

// For each operator of the lead's lane, the other's, or null. Call numbers mislead once a rank makes one call more.
std::vector<const Operator*> Counterparts(const Run& lead, const Lane& own, const Run& run, const Lane& other) {
  const auto same = [&](size_t i, size_t j) {
    const Operator& a = lead.ops[own[i]];
    const Operator& b = run.ops[other[j]];
    return a.stem == b.stem && a.phase == b.phase;
  };
  std::vector<const Operator*> found(own.size());
  size_t equal = 0;
  while (own.size() == other.size() && equal < own.size() && same(equal, equal)) ++equal;
  if (equal == own.size()) {
    for (size_t i = 0; i < equal; ++i) found[i] = &run.ops[other[i]];
    return found;
  }
  const auto same_form = [&](size_t i, size_t j) {
    const auto shape = [](const Value& value) -> const Shape& { return value.shape(); };
    return same(i, j) && std::ranges::equal(lead.ops[own[i]].values, run.ops[other[j]].values, {}, shape, shape);
  };
  const SequenceScores scores{[&](size_t i, size_t j) { return same_form(i, j) ? 2.0F
                                                               : same(i, j)    ? 1.0F
                                                                               : 0.0F; },
                              same_form};
  for (const auto& [i, j] : AlignSequences(own.size(), other.size(), scores)) found[i] = &run.ops[other[j]];
  return found;
}

Cell& CellFor(Side& side, Row& row, size_t position, const Value& value, bool is_lead) {
  if (!is_lead) {
    Cell* usual = position < row.cells.size() ? row.cells[position] : nullptr;
    if (usual != nullptr && usual->role == value.role && usual->slot == value.slot) return *usual;
    if (Cell* known = row.Find(value.role, value.slot)) return *known;
  }
  Cell& cell = side.cells.emplace_back(Cell{.side = &side,
                                            .held = std::vector<const Value*>(row.held.size()),
                                            .role = value.role,
                                            .slot = value.slot,
                                            .stage = row.stage});
  row.cells.insert(std::ranges::upper_bound(row.cells, value.role, {}, &Cell::role), &cell);
  return cell;
}

void AddCells(Side& side, Row& row) {
  for (size_t member = 0; member < row.held.size(); ++member) {
    if (row.held[member] == nullptr) continue;
    const std::span<const Value> values = row.held[member]->values;
    for (size_t i = 0; i < values.size(); ++i) CellFor(side, row, i, values[i], member == 0).held[member] = &values[i];
  }
  for (Cell* cell : row.cells) {
    // A bias that only one rank adds is None on the others.
    const auto is_tensor = [](const Value* value) { return value != nullptr && value->IsTensor(); };
    if (std::ranges::any_of(cell->held, is_tensor))
      std::ranges::replace_if(cell->held, std::not_fn(is_tensor), nullptr);
    cell->lead = *std::ranges::find_if(cell->held, [](const Value* value) { return value != nullptr; });
    cell->is_weight = IsWeight(row.op, *cell->lead);
    cell->is_gradient = row.op.phase != Phase::kForward;
  }
}

}  // namespace

std::vector<Lane> SplitPasses(const Run& run, size_t passes) {
  const std::vector<uint32_t> starts = passes > 1 ? Beginnings(run) : std::vector<uint32_t>();
  const std::vector<uint32_t> forward = ForwardRecords(run);
  std::vector<Lane> lanes(passes);
  std::vector<size_t> pass_of(run.ops.size());
  std::map<std::string_view, size_t> gradients;
  size_t current = 0;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    while (current + 1 < starts.size() && starts[current + 1] <= index) ++current;
    size_t pass = current;
    if (op.phase == Phase::kParameterGradient) pass = gradients[op.stem]++;
    if (op.phase == Phase::kBackward && index > 0) pass = pass_of[std::min(forward[index], index - 1)];
    pass_of[index] = std::min(pass, passes - 1);
    lanes[pass_of[index]].push_back(index);
  }
  return lanes;
}

std::vector<Row> LineUp(Side& side, size_t stage, const std::vector<const Lane*>& lanes) {
  const Run& lead = side.RankOf(stage, 0).run;
  const Lane& own = *lanes[0];
  std::vector<Row> rows(own.size());
  std::vector<uint32_t> row_of(lead.ops.size(), kNoIndex);
  for (uint32_t row = 0; row < own.size(); ++row) row_of[own[row]] = row;
  for (size_t member = 0; member < lanes.size(); ++member) {
    const std::vector<const Operator*> found = Counterparts(lead, own, side.RankOf(stage, member).run, *lanes[member]);
    for (size_t row = 0; row < own.size(); ++row) rows[row].held.push_back(found[row]);
  }
  for (Row& row : rows) {
    row.op = *row.held[0];
    row.op.parent = row.op.parent == kNoIndex ? kNoIndex : row_of[row.op.parent];
    row.stage = stage;

    AddCells(side, row);
  }
  return rows;
}

}  // namespace opdiff::shard
