#include "shard/reductions.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/rounding.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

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

void CheckAllReduces(Side& side) { Checker(side).Run(); }

}  // namespace opdiff::shard
