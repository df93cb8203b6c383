#include "shard/sums.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "run/operators.h"
#include "shard/assemble.h"
#include "shard/probe.h"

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

using Kind = Cut::Kind;

bool IsPartial(const Cell& cell) { return cell.form.Is(Level::kTensor, Kind::kSum) && !cell.is_weight && !cell.stated; }

// The same value of the same module in any layer has the same key.
std::string TwinKey(const Row& row, const Cell& cell) {
  return Format("{} {} {} {}", WithoutNumbers(row.op.stem), static_cast<int>(row.op.phase), static_cast<int>(cell.role),
                cell.slot);
}

// Follows partial sums from where they are made to where they are whole.
class Follower {
 public:
  explicit Follower(Side& side) : side_(side) {
    for (const Row& row : side.rows) {
      has_calls_ = has_calls_ || row.op.kind == OpKind::kCall;
      for (const Cell* cell : row.cells) {
        if (row.op.kind != OpKind::kCall && cell->role == Role::kOutput && IsCopied(*cell) &&
            cell->Alike(Level::kTensor))
          whole_.insert(TwinKey(row, *cell));
      }
    }
  }

  void Run() && {
    bool forward = true;
    for (size_t index = 0; index < side_.rows.size(); ++index) {
      const Row& row = side_.rows[index];
      if (row.op.phase == Phase::kBackward && std::exchange(forward, false)) EndForward();
      if (row.Reduces()) Reduce(row, forward);
      if (row.partner == nullptr || row.op.phase == Phase::kParameterGradient) continue;
      for (Cell* cell : row.cells) Visit(index, *cell);
    }
    forward ? EndForward() : EndBackward();
  }

 private:
  struct Open {
    size_t row;
    Cell* cell;
  };

  static bool IsCopied(const Cell& cell) {
    return cell.partner != nullptr && cell.IsTensor() && HoldsFloats(*cell.lead) && !cell.is_weight &&
           cell.form.Is(Level::kTensor, Kind::kReplica) && cell.form.Placed();
  }

  void Reduce(const Row& row, bool forward) {
    scatters_ = scatters_ || Contains(row.type(), "scatter");
    const Cell* input = row.First(Role::kInput);
    const auto fits = [&](const Open& open) { return open.cell->lead->elements() == input->lead->elements(); };
    // The all-reduces of weights' gradients run among those of the backward pass.
    if (!forward && !scatters_ && input != nullptr && std::ranges::none_of(open_, fits)) return;
    reduces_backward_ = reduces_backward_ || (!forward && !open_.empty());
    open_.clear();
  }

  void Visit(size_t index, Cell& cell) {
    const Row& row = side_.rows[index];
    if (IsPartial(cell)) {
      open_.push_back({index, &cell});
      taken_whole_ = false;
      const bool goes_into_layer = cell.role == Role::kInput && row.Weighted() && row.First(Role::kOutput) != nullptr &&
                                   row.First(Role::kOutput)->error > Noise(cell);
      if (goes_into_layer) Demote();
      return;
    }
    if (open_.empty()) {
      if (cell.error < kFits && cell.IsTensor()) level_ = std::max({level_, cell.error, Floor(cell.lead->dtype())});
      return;
    }
    // Each rank went on with its own term, so no copy of what follows is right.
    const bool diverges = IsCopied(cell) && !cell.Alike(Level::kTensor);
    if (diverges && (cell.error > Noise(cell) || FirstWithWholeTwin() != open_.end())) return Demote();
    const Cell& last = *open_.back().cell;
    const bool same_size = cell.partner != nullptr && cell.partner->lead->elements() == last.partner->lead->elements();
    const bool scattered =
        cell.form.Is(Level::kTensor, Kind::kSlice) && cell.error < Noise(cell) && row.op.phase == Phase::kForward;
    scatters_ = scatters_ || (scattered && same_size && cell.role == Role::kOutput);
    taken_whole_ = taken_whole_ || (same_size && IsCopied(cell) && !diverges);
    if (cell.role == Role::kOutput && same_size && (IsCopied(cell) || scattered)) open_.clear();
  }

  double Noise(const Cell& cell) const { return 4 * (level_ + Floor(cell.lead->dtype())); }

  // Where its twin in another layer is whole, this one should have been.
  std::vector<Open>::iterator FirstWithWholeTwin() {
    return std::ranges::find_if(
        open_, [&](const Open& open) { return whole_.contains(TwinKey(side_.rows[open.row], *open.cell)); });
  }

  void EndForward() {
    if (open_.empty()) return;
    if (has_calls_ || FirstWithWholeTwin() != open_.end()) return Demote();
    side_.gaps.push_back(Format(
        "{}: {} is a partial sum that is compared as its total, but the dump ends before any all-reduce of it; to see "
        "that too, dump at level \"mix\"",
        side_.origin, NameOf(side_.rows[open_.back().row], *open_.back().cell)));
    open_.clear();
  }

  void EndBackward() {
    if (open_.empty() || taken_whole_) return;
    // Under sequence parallelism, some gradients are added up only before the optimizer's step.
    if (!scatters_ && (reduces_backward_ || FirstWithWholeTwin() != open_.end())) return Demote();
    side_.gaps.push_back(Format(
        "{}: {} is a partial sum that is compared as its total, but the dump has no all-reduce of it; check that "
        "the ranks add it up",
        side_.origin, NameOf(side_.rows[open_.back().row], *open_.back().cell)));
  }

  void Demote() {
    auto first = FirstWithWholeTwin();
    if (first == open_.end()) first = open_.begin();
    // A fault that spoils the sum comes first.
    if (first->cell->error < Noise(*first->cell)) {
      side_.faults.push_back(
          {first->row, Symptom::kUnreduced,
           "each rank holds only its own term of the sum, and no all-reduce adds them up before they are used"});
    }
    for (const Open& open : std::span(first, open_.end())) {
      Form& form = open.cell->form;
      form.placement.tensor = {};
      form.placement.with_bias = false;
      form.bias = nullptr;
      side_.rows[open.row].unreplayable = true;
    }
    open_.clear();
  }

  Side& side_;
  std::set<std::string> whole_;
  std::vector<Open> open_;
  double level_ = 0;  // The largest error so far.
  bool has_calls_ = false;
  bool scatters_ = false;          // Some sum became slices, as under sequence parallelism.
  bool reduces_backward_ = false;  // The dump shows the all-reduces of the backward pass.
  bool taken_whole_ = false;       // A whole tensor of its size has followed the last open sum.
};

// How the results of an all-reduce compare with the sums over some groups of members.
struct Reduction {
  std::vector<size_t> wrong;  // Members.
};

std::optional<Reduction> Check(const Cell& input, const Cell& output, const Placement& groups) {
  const Side& side = *input.side;
  const double limit = 4 * Floor(output.lead->dtype()) * std::sqrt(static_cast<double>(side.members()));
  Probe probe(input, output);
  Reduction reduction;
  const size_t batches = side.Width(Level::kData);
  for (size_t i = 0; i < side.members(); ++i) {
    // Members of one group share their sum, and the probe keeps one sample. So they are visited group by group.
    const size_t member = groups.tensor.kind == Kind::kSum ? i : i % batches * side.grid.tensor + i / batches;
    const size_t place = groups.tensor.kind == Kind::kSum ? 0 : side.PlaceOf(member, Level::kTensor);
    const size_t batch = groups.data.kind == Kind::kSum ? 0 : side.PlaceOf(member, Level::kData);
    const Form sum{.placement = groups, .pick = batch * side.grid.tensor + place};
    const Form result{.pick = member};
    if (output.held[member] == nullptr || ShapeOf(input, sum) != output.held[member]->shape()) return std::nullopt;
    if (!(probe.Error(sum, result) <= limit)) reduction.wrong.push_back(member);
  }
  return reduction;
}

// The dump does not say which ranks take part, so the groups that fit best are taken.
std::optional<Reduction> CheckBestGroups(const Cell& input, const Cell& output) {
  const Side& side = *input.side;
  const Cut sum{.kind = Kind::kSum};
  const Cut mean{.divisor = static_cast<int32_t>(side.grid.data), .kind = Kind::kSum};
  std::vector<Placement> groupings;
  if (side.grid.tensor > 1) groupings.push_back({sum});
  if (side.grid.data > 1) groupings.insert(groupings.end(), {{{}, sum}, {{}, mean}});
  if (side.grid.tensor > 1 && side.grid.data > 1) groupings.insert(groupings.end(), {{sum, sum}, {sum, mean}});
  std::optional<Reduction> best;
  for (const Placement& groups : groupings) {
    const std::optional<Reduction> found = Check(input, output, groups);
    if (found && (!best || found->wrong.size() < best->wrong.size())) best = found;
    if (best && best->wrong.empty()) break;
  }
  return best;
}

// Whether the call takes something else than a sum, or what the dump could not record, or returns before its result.
bool MayNotAdd(const Row& row) {
  return std::ranges::any_of(row.cells, [](const Cell* cell) {
    const std::string text = Lowercase(cell->lead->scalar.text());
    return Contains(text, "max") || Contains(text, "min") || Contains(text, "prod") || Contains(text, "avg") ||
           ((cell->slot == "op" || cell->slot == "1") && cell->role != Role::kOutput && !cell->IsTensor() &&
            cell->lead->scalar.type() == Scalar().type()) ||
           ((cell->slot == "async_op" || cell->slot == "3") && cell->lead->scalar.Number() == 1);
  });
}

bool IsAllReduce(const Row& row) {
  return row.communicates() && Contains(row.type(), "allreduce") && row.First(Role::kInput) != nullptr &&
         row.First(Role::kOutput) != nullptr;
}

class Checker {
 public:
  explicit Checker(Side& side) : side_(side) {
    for (const Row& row : side.rows) {
      if (IsAllReduce(row) && Changes(row)) added_.insert(row.First(Role::kInput)->Identity());
    }
    for (const Cell& cell : side.cells) {
      if (cell.form.Has(Kind::kSum)) sums_.emplace(cell.Identity(), &cell);
    }
  }

  void Run() && {
    for (size_t index = 0; index < side_.rows.size(); ++index) {
      if (IsAllReduce(side_.rows[index]) && !AddsCopies(index)) CheckSum(index);
    }
  }

 private:
  static bool Changes(const Row& row) {
    return row.First(Role::kInput)->Identity() != row.First(Role::kOutput)->Identity();
  }

  bool AddsCopies(size_t index) {
    const Row& row = side_.rows[index];
    const Cell& input = *row.First(Role::kInput);
    const Cell& output = *row.First(Role::kOutput);
    const bool repeats = results_.contains(input.Identity());
    if (Changes(row)) results_.insert(output.Identity());
    const bool was_whole = input.Alike(Level::kTensor) && input.Alike(Level::kData);
    const bool whole_in_group = input.Alike(Level::kTensor) && side_.grid.tensor > 1 && !output.Alike(Level::kData);
    if (!was_whole && !whole_in_group) return false;
    const char* words = repeats ? "this all-reduce repeats an earlier one, so it adds up copies of a whole sum"
                                : "every rank already held the same tensor, so this all-reduce adds up copies of it";
    // Counts and flags are equal by chance.
    const bool certain = repeats && input.lead->elements() > 1;
    if (Changes(row))
      side_.faults.push_back({.op = index, .symptom = Symptom::kReducedCopies, .words = words, .certain = certain});
    return true;
  }

  void CheckSum(size_t index) {
    const Row& row = side_.rows[index];
    const Cell& input = *row.First(Role::kInput);
    const Cell& output = *row.First(Role::kOutput);
    const std::optional<Reduction> reduction =
        side_.passes > 1 && side_.grid.data > 1 ? std::nullopt : CheckBestGroups(input, output);
    if (!reduction || reduction->wrong.empty()) return;
    const auto sum = sums_.find(input.Identity());
    // In a group of one it changes nothing, which is right unless a sum is thus left undone.
    const bool idles = !Changes(row) && (sum == sums_.end() || added_.contains(input.Identity()));
    const bool should_add = !idles && !MayNotAdd(row);
    const bool one = reduction->wrong.size() == 1;
    // Among more ranks, or across stages, it may have run in groups that we do not know.
    const bool certain = should_add && side_.grid.pipeline == 1 && (one || side_.members() == 2);
    side_.faults.push_back({.op = index,
                            .symptom = Symptom::kWrongSum,
                            .words = "the result of this all-reduce is not the sum of what the ranks put in",
                            .rank = one ? output.RankOf(reduction->wrong[0]).number : std::nullopt,
                            .certain = certain});
    if (!should_add || certain) return;
    NoteDoubt(index);
  }

  // Only the first gap and the first warning are told.
  void NoteDoubt(size_t index) {
    const bool is_gap = !side_.ComparedAfter(index);
    if (std::exchange(is_gap ? has_gap_ : has_warning_, true)) return;
    std::vector<std::string>& messages = is_gap ? side_.gaps : side_.warnings;
    messages.push_back(
        Format("{}: the result of {} is not the sum over the tensor- or data-parallel ranks{}; check which ranks take "
               "part in it",
               side_.origin, side_.rows[index].op.name, is_gap ? ", and nothing that is compared vouches for it" : ""));
  }

  Side& side_;
  // By Cell::Identity.
  std::set<uint64_t> added_;  // It goes into an all-reduce that changes it.
  std::set<uint64_t> results_;
  std::map<uint64_t, const Cell*> sums_;

  bool has_gap_ = false;
  bool has_warning_ = false;
};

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

void RequireReductions(Side& side) {
  if (side.grid.tensor > 1) Follower(side).Run();
}

void CheckWeights(Side& side) {
  std::map<std::string, std::vector<std::pair<size_t, const Cell*>>> twins;
  for (size_t index = 0; index < side.rows.size(); ++index) {
    const Row& row = side.rows[index];
    if (AddsBiasOnEachRank(row) && row.op.kind == OpKind::kCall)
      side.faults.push_back({index, Symptom::kBiasOnEachRank,
                             Format("each of {} ranks adds the whole bias to its partial sum", side.grid.tensor)});
    for (const Cell* cell : row.cells) {
      const bool sliced = cell->form.Is(Level::kTensor, Kind::kSlice) && cell->error < kFits;
      if (sliced && cell->role == Role::kParameter && cell->lead->shape().size() > 1)
        twins[TwinKey(row, *cell)].emplace_back(index, cell);
    }
  }
  for (const auto& [key, weights] : twins) {
    const auto cut = [](const auto& weight) -> const Cut& { return weight.second->form.placement.tensor; };
    for (size_t i = 0; i < weights.size(); ++i) {
      // An odd one differs from its neighbour, which the others agree with.
      const Cut& usual = cut(weights[(i + 1) % weights.size()]);
      if (std::ranges::count(weights, usual, cut) != std::ssize(weights) - 1 || cut(weights[i]) == usual) continue;
      side.faults.push_back({.op = weights[i].first,
                             .words = Format("each rank's {} is a {}, but in other layers a {}",
                                             weights[i].second->slot, CutText(cut(weights[i])), CutText(usual)),
                             .of_weight = true});
    }
  }
}

void CheckAllReduces(Side& side) { Checker(side).Run(); }

}  // namespace opdiff::shard
