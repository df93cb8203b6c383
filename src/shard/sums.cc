#include "shard/sums.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/rounding.h"
#include "run/entry_name.h"
#include "shard/bias.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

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
        if (row.op.kind == OpKind::kModule && cell->role == Role::kOutput && IsCopied(*cell) &&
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

}  // namespace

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

}  // namespace opdiff::shard
