#include "shard/infer.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/format.h"
#include "diagnose/settings.h"
#include "measure/measure.h"
#include "opdiff/error.h"
#include "run/claims.h"
#include "shard/choice.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

// What one side's records say of its tensors, by Cell::Identity.
struct Memory {
  std::set<uint64_t> reduced;                           // It goes into a collective that adds.
  std::set<uint64_t> delivered;                         // It comes out of one.
  std::array<std::map<uint64_t, const Cell*>, 2> sums;  // By level: it was taken for a partial sum.
  bool after_sum = false;  // The last output was a partial sum among the tensor-parallel ranks.

  explicit Memory(const Side& side) {
    for (const Row& row : side.rows) {
      if (!row.Reduces()) continue;
      for (const Cell* cell : row.cells) {
        if (cell->IsTensor()) (cell->role == Role::kOutput ? delivered : reduced).insert(cell->Identity());
      }
    }
  }
};

bool TakesDivided(const Row& row, Level level) {
  return std::ranges::any_of(row.cells, [&](const Cell* cell) {
    return cell->role != Role::kOutput && (cell->form.Is(level, Kind::kSlice) || cell->form.Is(level, Kind::kSum));
  });
}

bool GivesSum(const Row& row) {
  const Cell* output = row.First(Role::kOutput);
  return output != nullptr && output->form.Is(Level::kTensor, Kind::kSum);
}

// Whether a whole number is the other side's, once each is multiplied by the ranks that share it.
bool InProportion(const Cell& a, const Cell& b) {
  const auto times = [](const Cell& cell, bool tensor, bool data) {
    const size_t ranks = (tensor ? cell.side->Width(Level::kTensor) : 1) * (data ? cell.side->Width(Level::kData) : 1);
    return cell.lead->scalar.Number().value_or(0) * static_cast<double>(ranks);
  };
  return times(a, true, false) == times(b, true, false) || times(a, false, true) == times(b, false, true) ||
         times(a, true, true) == times(b, true, true);
}

// The first member whose scalar is not this one.
std::optional<size_t> Dissenter(const Cell& cell, const Scalar& scalar) {
  for (size_t member = 0; member < cell.held.size(); ++member) {
    if (cell.held[member] != nullptr && !(cell.held[member]->scalar == scalar)) return member;
  }
  return std::nullopt;
}

// Sizes, counts and offsets differ by design. Any other argument is shown as on a rank where it differs.
void PlaceScalar(Row& row, Cell& cell) {
  Cell& other = *cell.partner;
  const std::optional<size_t> dissenter = Dissenter(cell, other.lead->scalar);
  if (!dissenter) return;
  cell.form.pick = *dissenter;
  const auto divided = [](const Cell* own) { return own->form.Divided(); };
  const bool of_shards = std::ranges::any_of(row.cells, divided) || std::ranges::any_of(row.partner->cells, divided);
  const bool varies = Dissenter(cell, cell.lead->scalar) || Dissenter(other, other.lead->scalar);
  const Scalar::Type type = cell.lead->scalar.type();
  const bool of_batch = cell.side->Width(Level::kData) != other.side->Width(Level::kData) && cell.role == Role::kOutput;
  const bool by_design = type == Scalar::Type::kInteger ? varies || (of_shards && InProportion(cell, other))
                                                        : of_shards && type == Scalar::Type::kList;
  if (by_design || (of_batch && varies)) MakeLocal(row, cell);
}

// An order that is chosen for each tensor alone would excuse positions or labels that are not cut as their tokens are.
void KeepOneOrder(Row& row) {
  const auto is_sliced = [](const Cell* cell) {
    return cell->role == Role::kInput && !cell->is_weight && cell->form.Is(Level::kData, Kind::kSlice);
  };
  const auto length = [](const Cell* cell) { return cell->lead->shape()[cell->form.placement.data.axis]; };
  const auto lead = std::ranges::find_if(row.cells, [&](const Cell* cell) {
    return is_sliced(cell) && cell->form.placement.data.zigzag && cell->error < kFits;
  });
  if (lead == row.cells.end()) return;
  for (Cell* cell : row.cells) {
    if (!is_sliced(cell) || cell->form.placement.data.zigzag || length(cell) != length(*lead)) continue;
    Form form = cell->form;
    form.placement.data.sections = (*lead)->form.placement.data.sections;
    form.placement.data.zigzag = true;
    if (ShapeOf(*cell, form)) cell->form = form;
  }
}

// What the files say of two partners. Null unless every side that has tensor-parallel ranks says the same.
const Cut* ClaimedCut(const std::array<Cell*, 2>& cells) {
  const Cut* claimed = nullptr;
  for (const Cell* cell : cells) {
    if (cell->side->grid.tensor == 1) continue;
    const auto member = static_cast<size_t>(std::ranges::find(cell->held, cell->lead) - cell->held.begin());
    const RankClaims* claims = cell->RankOf(member).run.claims.get();
    if (claims == nullptr || !claims->cuts.contains(cell->lead->id)) return nullptr;
    const Cut& cut = claims->cuts.at(cell->lead->id);
    if (claimed != nullptr && cut != *claimed) return nullptr;
    claimed = &cut;
  }
  return claimed;
}

class Inference {
 public:
  Inference(Side& target, Side& golden, const std::vector<ShardSettings::Rule>& rules)
      : sides_{&target, &golden}, memories_{Memory(target), Memory(golden)}, rules_(rules), matched_(rules.size()) {}

  std::vector<std::string> Run() && {
    for (Row& row : sides_[0]->rows) {
      if (row.partner != nullptr) PlaceRow(row);
    }
    for (Side* side : sides_) {
      for (Row& row : side->rows) PlaceUnpaired(row);
    }
    std::vector<std::string> unmatched;
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (!matched_[i]) unmatched.push_back(rules_[i].pattern);
    }
    return unmatched;
  }

 private:
  static bool IsBias(const Cell& cell) { return cell.is_weight && cell.lead->shape().size() == 1; }
  static bool PairsTensors(const Cell& cell) {
    return cell.partner != nullptr && cell.IsTensor() && cell.partner->IsTensor();
  }

  void PlaceRow(Row& row) {
    if (row.communicates() || row.partner->communicates()) {
      // What goes through a collective depends on how many ranks take part.
      for (Cell* cell : row.cells) MakeLocal(row, *cell);
      return;
    }
    // A bias can be a partial sum only where the output is one. Placing that may give the row its bias.
    for (const bool biases : {false, true}) {
      for (Cell* cell : std::vector(row.cells)) {
        if (PairsTensors(*cell) && IsBias(*cell) == biases) PlaceTensor(row, *cell);
      }
    }
    KeepOneOrder(row);
    for (Cell* cell : row.cells) {
      if (cell->partner != nullptr && !cell->IsTensor() && !cell->partner->IsTensor()) PlaceScalar(row, *cell);
    }
    // Each rank looks up indices of its own making in its share of a vocabulary, and clears the rows of the others'.
    const auto splits_vocabulary = [](const Cell* cell) {
      return cell->is_weight && cell->form.Is(Level::kTensor, Kind::kSlice) && cell->form.placement.tensor.axis == 0;
    };
    if (row.type() != "embedding" || row.op.kind != OpKind::kCall) return;
    if (std::ranges::none_of(row.cells, splits_vocabulary) &&
        std::ranges::none_of(row.partner->cells, splits_vocabulary))
      return;
    for (Cell* cell : row.cells) {
      if (!cell->is_weight) MakeLocal(row, *cell);
    }
  }

  Odds OddsOfSum(size_t side, const Row& row, const Cell& cell, Level level) const {
    const Memory& memory = memories_[side];
    if (cell.is_weight) return level == Level::kTensor && IsBias(cell) && GivesSum(row) ? Odds::kLikely : Odds::kNever;
    const bool is_output = cell.role == Role::kOutput;
    if (memory.sums[static_cast<size_t>(level)].contains(cell.Identity())) return Odds::kLikely;
    if (level == Level::kData) {
      if ((is_output && TakesDivided(row, level)) || row.op.phase == Phase::kParameterGradient) return Odds::kLikely;
      return row.op.phase == Phase::kForward ? Odds::kIfUnlike : Odds::kEvenIfAlike;
    }
    if (!HoldsFloats(*cell.lead)) return Odds::kIfUnlike;
    if (memory.reduced.contains(cell.Identity()) && row.op.phase != Phase::kParameterGradient) return Odds::kLikely;
    const bool follows =
        (is_output && TakesDivided(row, level)) || (memory.after_sum && row.op.phase != Phase::kForward);
    return follows && !cell.Alike(level) ? Odds::kLikely : Odds::kIfUnlike;
  }

  LateBias BiasFor(size_t side, const Row& row, const Cell& cell) const {
    const auto& sums = memories_[side].sums[0];
    if (const auto seen = sums.find(cell.Identity()); seen != sums.end() && seen->second->form.bias != nullptr)
      return {seen->second->form.bias};
    if (&cell != row.First(Role::kOutput) || row.op.phase != Phase::kForward) return {};
    return FindLateBias(*sides_[side], static_cast<size_t>(&row - sides_[side]->rows.data()));
  }

  const Cut* StatedFor(const Row& row, const Cell& cell) {
    const Cut* stated = nullptr;
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (!Matches(rules_[i].pattern, NameOf(row, cell)) &&
          !Matches(rules_[i].pattern, NameOf(*row.partner, *cell.partner)))
        continue;
      matched_[i] = true;
      stated = &rules_[i].cut;
    }
    return stated;
  }

  void PlaceTensor(Row& row, Cell& cell) {
    const std::array<Row*, 2> rows = {&row, row.partner};
    const std::array<Cell*, 2> cells = {&cell, cell.partner};
    Clues clues{.gradient = cell.is_gradient,
                .of_weights = row.op.phase == Phase::kParameterGradient,
                .stated = StatedFor(row, cell)};
    for (size_t side = 0; side < 2; ++side) {
      clues.bias[side] = BiasFor(side, *rows[side], *cells[side]);
      for (const Level level : kLevels) {
        Odds& odds = clues.sum[static_cast<size_t>(level)];
        if (sides_[side]->Width(level) > 1) odds = std::max(odds, OddsOfSum(side, *rows[side], *cells[side], level));
      }
    }
    std::optional<Choice> choice;
    // Where the shapes contradict a claim, they decide: a dump cannot be corrected as the settings can.
    if (const Cut* claimed = clues.stated == nullptr ? ClaimedCut(cells) : nullptr) {
      clues.stated = claimed;
      clues.claimed = true;
      choice = chooser_.Choose(cell, *cell.partner, clues);
      if (!choice) clues.stated = nullptr;
    }
    if (!choice) choice = chooser_.Choose(cell, *cell.partner, clues);
    if (!choice && clues.stated != nullptr) {
      Fail("{}: {} is {}, and in the golden {}, so it is no {}; correct shards in the settings file", sides_[0]->origin,
           NameOf(row, cell), ShapesText(cell), ShapesText(*cell.partner), CutText(*clues.stated));
    }
    // The sum of the batches' gradients is divided by their number only afterwards.
    const bool awaits_division = choice && choice->error > kFits && sides_[0]->grid.data != sides_[1]->grid.data &&
                                 cell.role == Role::kInput && memories_[0].delivered.contains(cell.Identity()) &&
                                 memories_[1].delivered.contains(cell.partner->Identity()) && row.type() == "div";
    if (awaits_division) return MakeLocal(row, cell);
    row.unreplayable = row.unreplayable || !choice || !choice->sure;
    for (size_t side = 0; side < 2; ++side) {
      cells[side]->form = choice ? choice->forms[side] : Form{{.misfit = true}};
      cells[side]->error = choice ? choice->error : 1;
      cells[side]->stated = clues.stated != nullptr;
      Remember(side, *rows[side], *cells[side], clues.bias[side]);
    }
  }

  void Remember(size_t side, Row& row, Cell& cell, const LateBias& bias) {
    Memory& memory = memories_[side];
    if (cell.form.bias != nullptr && bias.lacking) cell.form.bias = AdoptBias(*sides_[side], row, *cell.form.bias);
    for (const Level level : kLevels) {
      if (cell.form.Is(level, Kind::kSum)) memory.sums[static_cast<size_t>(level)].emplace(cell.Identity(), &cell);
    }
    if (&cell == row.First(Role::kOutput) && row.op.phase != Phase::kParameterGradient)
      memory.after_sum = cell.form.Is(Level::kTensor, Kind::kSum);
    // Its terms were rounded one by one, and may cancel.
    row.unreplayable = row.unreplayable || cell.form.Is(Level::kData, Kind::kSum);
  }

  // Nothing says how its members' tensors would join.
  static void PlaceUnpaired(Row& row) {
    for (Cell* cell : row.cells) {
      if (cell->partner == nullptr && !(cell->Alike(Level::kTensor) && cell->Alike(Level::kData)))
        MakeLocal(row, *cell);
    }
  }

  std::array<Side*, 2> sides_;
  std::array<Memory, 2> memories_;
  const std::vector<ShardSettings::Rule>& rules_;
  std::vector<bool> matched_;
  Chooser chooser_;
};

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

std::vector<std::string> InferForms(Side& target, Side& golden, const std::vector<ShardSettings::Rule>& rules) {
  return Inference(target, golden, rules).Run();
}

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
