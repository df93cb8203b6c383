#include "shard/rows.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "match/sequence.h"
#include "run/operators.h"
#include "shard/side.h"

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
  const size_t lead = row.Lead();
  for (size_t member = 0; member < row.held.size(); ++member) {
    if (row.held[member] == nullptr) continue;
    const std::span<const Value> values = row.held[member]->values;
    for (size_t i = 0; i < values.size(); ++i)
      CellFor(side, row, i, values[i], member == lead).held[member] = &values[i];
  }
  for (Cell* cell : row.cells) {
    // A bias that only one rank adds is None on the others.
    const auto is_tensor = [](const Value* value) { return value != nullptr && value->IsTensor(); };
    if (std::ranges::any_of(cell->held, is_tensor))
      std::ranges::replace_if(cell->held, std::not_fn(is_tensor), nullptr);
    cell->lead = *std::ranges::find_if(cell->held, [](const Value* value) { return value != nullptr; });
    cell->is_weight = IsWeight(row.op, *cell->lead);
    cell->is_gradient = row.op.phase != Phase::kForward;
    cell->of_weight = row.op.phase == Phase::kParameterGradient;
    cell->dealt = row.dealt;
  }
}

// The number of a module's layer is the first, but for that of a model's chunk, as in 0.decoder.layers.3.
std::optional<Numbered> NumberIn(const Operator& op) {
  const std::vector<Numbered> numbers = op.kind == OpKind::kModule ? NumbersIn(op.stem) : std::vector<Numbered>();
  if (numbers.empty()) return std::nullopt;
  const bool leads = ParseCount(Split(op.path, '.')[0]) && Contains(op.path, ".layers.");
  return numbers[leads && numbers.size() > 1 ? 1 : 0];
}

void SetName(Side& side, Operator& op, const std::string& stem, int64_t call) {
  if ((stem == op.stem && call == op.call) || !op.name.starts_with(op.stem)) return;
  std::string name = stem;
  const std::vector<std::string_view> parts = Split(op.name.substr(op.stem.size()), '.');
  for (size_t i = 1; i < parts.size(); ++i)
    name += Format(".{}", ParseCount(parts[i]) ? std::to_string(call) : std::string(parts[i]));
  op.name = side.names.Copy(name);
  if (const size_t at = op.stem.find(op.path); stem != op.stem && at != std::string_view::npos)
    op.path = op.name.substr(at, op.path.size() + stem.size() - op.stem.size());
  op.stem = op.name.substr(0, stem.size());
  op.call = call;
}

// Gives each stage's operators the names that they would have in one process.
class Renamer {
 public:
  explicit Renamer(Side& side) : side_(side), stages_(side.grid.pipeline) {
    std::map<std::string_view, int64_t> next_layer;
    std::map<std::string, int64_t> next_call;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      NumberLayers(stage, next_layer);
      NumberCalls(stage, next_call);
    }
    for (const auto& [before, next] : next_layer) lists_.push_back(before);
  }

  // Whether it is a module around the layers, of which each stage has a part.
  bool SpansStages(const Operator& op) const {
    if (op.kind != OpKind::kModule) return false;
    const std::string_view place = op.stem.substr(0, op.stem.size() - std::min(op.stem.size(), op.type.size()));
    return std::ranges::any_of(lists_, [&](std::string_view list) { return list.starts_with(place); });
  }

  void Rename(size_t stage, Operator& op) const {
    const std::string stem = StemOf(stage, op);
    // The stage's first rank has no record of the others' experts.
    const auto shift = stages_[stage].calls.find(stem);
    SetName(side_, op, stem, op.call + (SpansStages(op) || shift == stages_[stage].calls.end() ? 0 : shift->second));
  }

 private:
  // What is added to the numbers of one stage.
  struct Shifts {
    std::map<std::string_view, int64_t> layers;  // By Numbered::before.
    std::map<std::string, int64_t> calls;        // By new stem.
  };

  std::string StemOf(size_t stage, const Operator& op) const {
    const std::optional<Numbered> parts = NumberIn(op);
    if (!parts || !stages_[stage].layers.contains(parts->before)) return std::string(op.stem);
    return Format("{}{}{}", parts->before, parts->number + stages_[stage].layers.at(parts->before), parts->after);
  }

  void NumberLayers(size_t stage, std::map<std::string_view, int64_t>& next) {
    std::map<std::string_view, std::pair<int64_t, int64_t>> ranges;
    for (const Operator& op : side_.RankOf(stage, 0).run.ops) {
      const std::optional<Numbered> parts = NumberIn(op);
      if (!parts) continue;
      auto& [first, last] = ranges.try_emplace(parts->before, parts->number, parts->number).first->second;
      first = std::min(first, parts->number);
      last = std::max(last, parts->number);
    }
    for (const auto& [before, range] : ranges) {
      const int64_t shift = stages_[stage].layers[before] = std::max<int64_t>(next[before] - range.first, 0);
      next[before] = range.second + shift + 1;
      if (shift == 0 || stage != 1) continue;
      side_.notes.push_back(Format("Layers are renumbered: {0}{1} of stage 1 is {0}{2}{3}.", before, range.first,
                                   range.first + shift, stages_.size() > 2 ? ", and so on" : ""));
    }
  }

  void NumberCalls(size_t stage, std::map<std::string, int64_t>& next) {
    constexpr int64_t kMostCalls = int64_t{1} << 40;
    for (const Operator& op : side_.RankOf(stage, 0).run.ops) {
      const std::string stem = StemOf(stage, op);
      const int64_t shift = stages_[stage].calls.try_emplace(stem, next[stem]).first->second;
      next[stem] = std::max(next[stem], shift + std::min(op.call, kMostCalls) + 1);
    }
  }

  Side& side_;
  std::vector<Shifts> stages_;
  std::vector<std::string_view> lists_;
};

// Puts the rows of all stages, for one micro-batch or all, in the order of one process.
class Chain {
 public:
  Chain(std::vector<std::vector<Row>> stages, const Renamer& renamer) : stages_(std::move(stages)) {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      for (Row& row : stages_[stage]) renamer.Rename(stage, row.op);
      Append(stage, 0, EndOfForward(stage), renamer);
    }
    for (size_t stage = stages_.size(); stage-- > 0;)
      Append(stage, EndOfForward(stage), stages_[stage].size(), renamer);
  }

  void MoveTo(std::vector<Row>& rows) && {
    std::map<const Row*, uint32_t> index;
    std::erase_if(order_, [&](const Row* row) { return successors_.contains(row); });
    for (const Row* row : order_) index.emplace(row, static_cast<uint32_t>(rows.size() + index.size()));
    for (Row* row : order_) {
      if (row->op.parent == kNoIndex) continue;
      const Row* parent = &stages_[row->stage][row->op.parent];
      while (successors_.contains(parent)) parent = successors_[parent];
      row->op.parent = index.at(parent);
      row->op.parent_name = parent->op.name;
    }
    for (Row* row : order_) rows.push_back(std::move(*row));
  }

 private:
  size_t EndOfForward(size_t stage) const {
    const std::vector<Row>& rows = stages_[stage];
    const auto end = std::ranges::find_if(rows, [](const Row& row) { return row.op.phase == Phase::kBackward; });
    return static_cast<size_t>(end - rows.begin());
  }

  void Append(size_t stage, size_t first, size_t end, const Renamer& renamer) {
    for (Row& row : std::span(stages_[stage]).subspan(first, end - first)) {
      order_.push_back(&row);
      if (!renamer.SpansStages(row.op)) continue;
      Row*& earlier = spanning_[row.op.name];
      if (earlier != nullptr) Merge(*earlier, row);
      earlier = &row;
    }
  }

  // The whole module takes what its first part took, and gives what its last part gave.
  void Merge(const Row& earlier, Row& later) {
    std::erase_if(later.cells, [](const Cell* cell) { return cell->role == Role::kInput; });
    const auto end = std::ranges::upper_bound(earlier.cells, Role::kInput, {}, &Cell::role);
    later.cells.insert(later.cells.begin(), earlier.cells.begin(), end);
    successors_[&earlier] = &later;
  }

  std::vector<std::vector<Row>> stages_;
  std::vector<Row*> order_;
  std::map<std::string_view, Row*> spanning_;
  std::map<const Row*, const Row*> successors_;
};

// Lines up the members of one stage, which have a lane each. An operator that the first one with any lacks is left out.
std::vector<Row> LineUp(Side& side, size_t stage, const std::vector<Lane>& lanes, bool dealt) {
  const auto own = dealt ? std::ranges::find_if_not(lanes, &Lane::empty) : lanes.begin();
  const auto first = static_cast<size_t>(own - lanes.begin());
  const Run& lead = side.RankOf(stage, first).run;
  std::vector<Row> rows(own->size());
  for (size_t member = 0; member < lanes.size(); ++member) {
    const std::vector<const Operator*> found = Counterparts(lead, *own, side.RankOf(stage, member).run, lanes[member]);
    for (size_t row = 0; row < rows.size(); ++row) rows[row].held.push_back(found[row]);
  }
  for (Row& row : rows) {
    row.op = *row.held[first];
    row.stage = stage;
    row.dealt = dealt;
    AddCells(side, row);
  }
  return rows;
}

// Takes the operators of dealt experts out of the members' lanes, and gives each expert's, by its whole name.
std::map<std::string, std::vector<Lane>> TakeExperts(const Side& side, size_t stage, const DealtLists& lists,
                                                     std::vector<Lane>& lanes) {
  std::map<std::string, std::vector<Lane>> experts;
  for (size_t member = 0; member < lanes.size() && !lists.empty(); ++member) {
    const Run& run = side.RankOf(stage, member).run;
    const std::vector<uint32_t> forward = ForwardRecords(run);
    for (const uint32_t index : std::exchange(lanes[member], {})) {
      const Operator& op = run.ops[forward[index] == kNoIndex ? index : forward[index]];
      const auto entry = lists.Find(op.kind == OpKind::kModule ? op.stem : op.parent_name, side.BatchOf(member));
      (entry ? experts.try_emplace(entry->whole, lanes.size()).first->second : lanes)[member].push_back(index);
    }
  }
  return experts;
}

// Puts each expert's rows where its rank ran them. `waiting` has those by their leads.
std::vector<Row> Interleaved(std::vector<Row> common, std::vector<std::map<const Operator*, Row>> waiting) {
  std::vector<Row> rows;
  const auto release = [&](size_t member, auto end) {
    for (auto it = waiting[member].begin(); it != end; it = waiting[member].erase(it))
      rows.push_back(std::move(it->second));
  };
  for (Row& row : common) {
    for (size_t member = 0; member < waiting.size(); ++member) {
      if (row.held[member] != nullptr) release(member, waiting[member].lower_bound(row.held[member]));
    }
    rows.push_back(std::move(row));
  }
  for (size_t member = 0; member < waiting.size(); ++member) release(member, waiting[member].end());
  return rows;
}

// Parents become indices of rows.
void LinkParents(const Side& side, std::vector<Row>& rows) {
  std::unordered_map<const Operator*, uint32_t> row_of;
  for (uint32_t index = 0; index < rows.size(); ++index) {
    if (rows[index].op.kind != OpKind::kModule) continue;
    for (const Operator* own : rows[index].held) row_of.emplace(own, index);
  }
  for (Row& row : rows) {
    if (row.op.parent == kNoIndex) continue;
    const auto parent = row_of.find(&side.RankOf(row.stage, row.Lead()).run.ops[row.op.parent]);
    row.op.parent = parent == row_of.end() ? kNoIndex : parent->second;
    if (row.dealt && parent != row_of.end()) row.op.parent_name = rows[parent->second].op.name;
  }
}

std::vector<Row> RowsOfStage(Side& side, size_t stage, const std::vector<std::vector<Lane>>& lanes, size_t pass,
                             const DealtLists& lists) {
  std::vector<Lane> members;
  members.reserve(side.members());
  for (size_t member = 0; member < side.members(); ++member) {
    const auto rank = static_cast<size_t>(&side.RankOf(stage, member) - side.ranks.data());
    members.push_back(lanes[rank][pass + side.PlaceOf(member, Level::kData) % side.passes]);
  }
  std::vector<std::map<const Operator*, Row>> waiting(members.size());
  for (const auto& [whole, own] : TakeExperts(side, stage, lists, members)) {
    for (Row& row : LineUp(side, stage, own, true)) {
      const size_t lead = row.Lead();
      if (const auto entry = lists.Find(row.op.stem, side.BatchOf(lead)))
        SetName(side, row.op, Format("{}{}", whole, row.op.stem.substr(entry->own.size())), row.op.call);
      waiting[lead].emplace(row.held[lead], std::move(row));
    }
  }
  std::vector<Row> rows = Interleaved(LineUp(side, stage, members, false), std::move(waiting));
  LinkParents(side, rows);
  return rows;
}

// Each rank has counted the calls of its own experts alone.
void CountCallsAnew(Side& side) {
  std::map<std::string_view, int64_t> next;
  std::map<std::tuple<size_t, std::string_view, int64_t>, int64_t> counted;  // By lead, stem and its own number.
  for (Row& row : side.rows) {
    if (row.op.kind != OpKind::kCall) continue;
    const auto [call, is_new] = counted.try_emplace({row.Lead(), row.op.stem, row.op.call});
    if (is_new) call->second = next[row.op.stem]++;
    SetName(side, row.op, std::string(row.op.stem), call->second);
  }
}

// A run's operators, by micro-batch. There are always `passes` lanes.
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

}  // namespace

void MakeRows(Side& side, size_t passes, const DealtLists& lists) {
  if (side.grid.pipeline == 1) passes = side.passes;
  std::vector<std::vector<Lane>> lanes;
  lanes.reserve(side.ranks.size());
  for (const Rank& rank : side.ranks) lanes.push_back(SplitPasses(rank.run, passes));
  if (side.grid.pipeline == 1) {
    side.rows = RowsOfStage(side, 0, lanes, 0, lists);
  } else {
    const Renamer renamer(side);
    for (size_t pass = 0; pass < passes; pass += side.passes) {
      std::vector<std::vector<Row>> stages;
      stages.reserve(side.grid.pipeline);
      for (size_t stage = 0; stage < side.grid.pipeline; ++stage)
        stages.push_back(RowsOfStage(side, stage, lanes, pass, lists));
      Chain(std::move(stages), renamer).MoveTo(side.rows);
    }
  }
  if (!lists.empty()) CountCallsAnew(side);
}

}  // namespace opdiff::shard
