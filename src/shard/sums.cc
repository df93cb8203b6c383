#include "shard/sums.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/rounding.h"
#include "shard/bias.h"
#include "shard/infer.h"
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
      if (row.communicates && Contains(row.type, "reduce")) open_.clear();
      if (row.partner == nullptr || row.op.phase == Phase::kParameterGradient) continue;
      for (Cell* cell : row.cells) Visit(index, *cell);
    }
    if (forward) EndForward();
  }

 private:
  struct Open {
    size_t row;
    Cell* cell;
  };

  static bool IsCopied(const Cell& cell) {
    return cell.partner != nullptr && cell.IsTensor() && HoldsFloats(*cell.lead) && !cell.is_weight &&
           cell.form.Is(Level::kTensor, Kind::kReplica) && !cell.form.placement.local && !cell.form.placement.misfit;
  }

  void Visit(size_t index, Cell& cell) {
    const Row& row = side_.rows[index];
    if (IsPartial(cell)) {
      open_.push_back({index, &cell});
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
    side_.warnings.push_back(Format(
        "{}: {} is a partial sum that is compared as its total, but the dump ends before any all-reduce of it; to see "
        "that too, dump at level \"mix\"",
        side_.origin, NameOf(side_.rows[open_.back().row], *open_.back().cell)));
    open_.clear();
  }

  void Demote() {
    auto first = FirstWithWholeTwin();
    if (first == open_.end()) first = open_.begin();
    // A fault that spoils the sum comes first.
    if (first->cell->error < Noise(*first->cell)) {
      side_.suspects.push_back(
          {first->row,
           "each rank holds only its own term of the sum, and no all-reduce adds them up before they are used"});
    }
    for (const Open& open : std::span(first, open_.end())) {
      Form& form = open.cell->form;
      form.placement.tensor = {};
      form.placement.with_bias = false;
      form.bias = nullptr;
      side_.rows[open.row].torn = true;
    }
    open_.clear();
  }

  Side& side_;
  std::set<std::string> whole_;
  std::vector<Open> open_;
  double level_ = 0;  // The largest error so far.
  bool has_calls_ = false;
};

// How the results of an all-reduce compare with the sums over some groups of members.
struct Reduction {
  std::vector<size_t> wrong;  // Members.
  double error = 0;
};

std::optional<Reduction> Check(const Cell& input, const Cell& output, const Placement& groups) {
  const Side& side = *input.side;
  const double limit = 4 * Floor(output.lead->dtype()) * std::sqrt(static_cast<double>(side.members()));
  Probe probe(input, output);
  Reduction reduction;
  for (size_t member = 0; member < side.members(); ++member) {
    // Members of one group share their sum, and so its sample.
    const size_t place = groups.tensor.kind == Kind::kSum ? 0 : side.PlaceOf(member, Level::kTensor);
    const size_t batch = groups.data.kind == Kind::kSum ? 0 : side.PlaceOf(member, Level::kData);
    const Form sum{.placement = groups, .pick = batch * side.grid.tensor + place};
    const Form result{.pick = member};
    if (output.held[member] == nullptr || ShapeOf(input, sum) != output.held[member]->shape()) return std::nullopt;
    const double error = probe.Error(sum, result);
    if (error <= limit) continue;
    reduction.wrong.push_back(member);
    reduction.error = std::max(reduction.error, error);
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

// Whether the call says that it takes something else than a sum, or that it returns before it has its result.
bool MayNotAdd(const Row& row) {
  return std::ranges::any_of(row.cells, [](const Cell* cell) {
    const std::string text = Lowercase(cell->lead->scalar.text());
    return Contains(text, "max") || Contains(text, "min") || Contains(text, "prod") || Contains(text, "avg") ||
           (cell->slot == "async_op" && cell->lead->scalar.Number() == 1);
  });
}

}  // namespace

void RequireReductions(Side& side) {
  if (side.grid.tensor > 1) Follower(side).Run();
}

void CheckAllReduces(Side& side) {
  std::set<uint64_t> results;
  for (size_t index = 0; index < side.rows.size(); ++index) {
    const Row& row = side.rows[index];
    const Cell* input = row.First(Role::kInput);
    const Cell* output = row.First(Role::kOutput);
    if (!row.communicates || !Contains(row.type, "allreduce") || input == nullptr || output == nullptr) continue;
    const bool repeats = results.contains(input->Identity());
    results.insert(output->Identity());
    const bool changes = input->Identity() != output->Identity();
    const bool was_whole = input->Alike(Level::kTensor) && input->Alike(Level::kData);
    const bool whole_in_group = input->Alike(Level::kTensor) && side.grid.tensor > 1 && !output->Alike(Level::kData);
    if (was_whole || whole_in_group) {
      const char* words = repeats ? "this all-reduce repeats an earlier one, so it adds up copies of a whole sum"
                                  : "every rank already held the same tensor, so this all-reduce adds up copies of it";
      if (changes) side.suspects.push_back({.row = index, .words = words, .error = repeats ? 1.0 : 0});
      continue;
    }
    const std::optional<Reduction> reduction =
        side.passes > 1 && side.grid.data > 1 ? std::nullopt : CheckBestGroups(*input, *output);
    if (!reduction || reduction->wrong.empty()) continue;
    const bool one = reduction->wrong.size() == 1;
    // Among more ranks, or across stages, it may have run in groups that we do not know.
    const bool certain = !MayNotAdd(row) && side.grid.pipeline == 1 && (one || side.members() == 2);
    side.suspects.push_back({.row = index,
                             .words = "the result of this all-reduce is not the sum of what the ranks put in",
                             .rank = one ? output->RankOf(reduction->wrong[0]).number : std::nullopt,
                             .error = certain ? reduction->error : 0});
  }
}

void CheckWeights(Side& side) {
  std::map<std::string, std::vector<std::pair<size_t, const Cell*>>> twins;
  for (size_t index = 0; index < side.rows.size(); ++index) {
    const Row& row = side.rows[index];
    if (AddsBiasOnEachRank(row) && row.op.kind == OpKind::kCall)
      side.suspects.push_back(
          {index, Format("each of {} ranks adds the whole bias to its partial sum", side.grid.tensor)});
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
      side.suspects.push_back({.row = weights[i].first,
                               .words = Format("each rank's {} is a {}, but in other layers a {}",
                                               weights[i].second->slot, CutText(cut(weights[i])), CutText(usual)),
                               .of_weight = true});
    }
  }
}

}  // namespace opdiff::shard
