#include "shard/experts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "measure/measure.h"
#include "opdiff/error.h"
#include "shard/assemble.h"

namespace opdiff::shard {
namespace {

// What the data-parallel ranks hold of the lists that have one name in all layers.
struct Census {
  int64_t size = 0;        // One more than the highest number.
  size_t versions = 1;     // So many different weights go by one name.
  bool scattered = false;  // Some rank lacks an entry that another has.
  bool unshared = false;   // In some layer, no weight is the same on all ranks.
  bool outermost = false;
};

// By stem, the matrix of each data-parallel rank that calls the module.
std::map<std::string_view, std::map<size_t, uint64_t>> MatricesOf(const Side& side, size_t stage) {
  std::map<std::string_view, std::map<size_t, uint64_t>> matrices;
  for (size_t batch = 0; batch < side.grid.data; ++batch) {
    for (const Operator& op : side.RankOf(stage, batch * side.passes * side.grid.tensor).run.ops) {
      const Value* matrix = op.kind == OpKind::kModule && op.phase == Phase::kForward ? MatrixOf(op) : nullptr;
      if (matrix != nullptr) matrices[op.stem].emplace(batch, HashOfStatistics(*matrix));
    }
  }
  return matrices;
}

std::map<std::string, Census> TakeCensus(const Side& side) {
  std::map<std::string, Census> lists;
  for (size_t stage = 0; stage < side.grid.pipeline; ++stage) {
    std::map<std::string_view, bool> shared;
    for (const auto& [stem, held] : MatricesOf(side, stage)) {
      std::set<uint64_t> versions;
      for (const auto& [batch, matrix] : held) versions.insert(matrix);
      const std::vector<Numbered> numbers = NumbersIn(stem);
      for (const Numbered& entry : numbers) {
        Census& list = lists[WithoutNumbers(entry.before)];
        list.size = std::max(list.size, entry.number + 1);
        list.versions = std::max(list.versions, versions.size());
        list.scattered = list.scattered || held.size() < side.grid.data;
        list.outermost = &entry == numbers.data();
        shared[entry.before] |= held.size() == side.grid.data && versions.size() == 1;
      }
    }
    for (const auto& [before, any] : shared) lists[WithoutNumbers(before)].unshared |= !any;
  }
  return lists;
}

// The weight in which a module has the matrices of several experts, or null.
const Cell* StackOf(const Row& row) {
  if (row.op.kind != OpKind::kModule || row.op.Has(Trait::kMatrixProduct)) return nullptr;
  const auto found = std::ranges::find_if(row.cells, [](const Cell* cell) {
    return cell->is_weight && cell->partner != nullptr && cell->lead->shape().size() == 3 &&
           cell->partner->lead->shape().size() == 3 &&
           std::max(cell->lead->shape()[0], cell->partner->lead->shape()[0]) > 1;
  });
  return found == row.cells.end() ? nullptr : *found;
}

// An expert that every rank holds gets another number of rows on each.
bool TakesUnevenRows(const Row& row) {
  const Cell* input = row.op.kind == OpKind::kModule && row.Weighted() ? row.First(Role::kInput) : nullptr;
  for (size_t member = 0; input != nullptr && member < input->held.size(); ++member) {
    const Value* first = input->held[input->side->PlaceOf(member, Level::kTensor)];
    if (first != nullptr && input->held[member] != nullptr && first->shape() != input->held[member]->shape())
      return true;
  }
  return false;
}

// By row: whether it lies in an expert. One whose rows are even by chance is known by its twins.
std::vector<bool> FindExperts(const std::vector<Row>& rows) {
  std::set<std::string> uneven;
  for (const Row& row : rows) {
    if (TakesUnevenRows(row)) uneven.insert(WithoutNumbers(row.op.stem));
  }
  std::vector<bool> expert(rows.size());
  for (size_t index = rows.size(); index-- > 0;) {
    const Row& row = rows[index];
    expert[index] = row.dealt || StackOf(row) != nullptr || (row.op.parent != kNoIndex && expert[row.op.parent]) ||
                    (!uneven.empty() && uneven.contains(WithoutNumbers(row.op.stem)));
  }
  return expert;
}

// The judge allows for tipped routes in a mixture, whose class need not say that it is one.
void MarkAsMixture(Side& side, Row& row) {
  for (Row* own : {&row, row.partner}) {
    OperatorTraits& traits = side.traits.emplace_back(*own->op.traits);
    traits.traits |= 1U << static_cast<int>(Trait::kExperts);
    own->op.traits = &traits;
  }
}

// The squared norm of what all ranks gave a module, or NaN if that cannot be read.
double SquaredInput(const Row& row, WorkerPool& pool) {
  const Cell* input = row.First(Role::kInput);
  if (input == nullptr || !HasElements(*input) || input->side->grid.tensor > 1) return NAN;
  double sum = 0;
  try {
    for (size_t member = 0; member < input->held.size(); ++member) {
      if (input->held[member] == nullptr) continue;
      const TensorPtr tensor = OpenMember(*input, member);
      sum += std::pow(Measure(*tensor, *tensor, {}, pool).golden_norm, 2);
    }
  } catch (const Error&) {
    return NAN;
  }
  return sum;
}

// A token that was lost on the way looks like a tipped route. But whatever the routes, the experts together get each
// token equally often, so the squared norm of their rows is a whole multiple of the mixture's. The other side shows
// whether that holds for this model. Returns false if it has noted a fault.
bool CheckTokens(Side& side, size_t mixture, const std::vector<const Row*>& experts, WorkerPool& pool) {
  constexpr double kWhole = 1e-5;
  constexpr double kCast = 1e-3;  // Sending the rows as float8 changes it by less.
  double own = 0;
  double others = 0;
  for (const Row* expert : experts) {
    own += SquaredInput(*expert, pool);
    others += expert->partner == nullptr ? 0 : SquaredInput(*expert->partner, pool);
  }
  own /= SquaredInput(side.rows[mixture], pool);
  others /= SquaredInput(*side.rows[mixture].partner, pool);
  const double routes = std::round(others);
  // Much more or less is another way to call the experts, and otherwise plain in the result.
  if (!(std::abs(others - routes) < kWhole * routes && std::abs(own - routes) > kCast * routes &&
        std::abs(own - routes) < 0.5))
    return true;
  side.faults.push_back(
      {.op = mixture,
       .words = Format(
           "by their norms, the experts get each token {:.3f} times and not {}, so rows are {} on the way to them", own,
           routes, own < routes ? "lost" : "added"),
       .certain = true});
  return false;
}

}  // namespace

DealtLists::DealtLists(const Side& side, const Side& other) {
  if (side.grid.data == 1) return;
  const std::map<std::string, Census> others = TakeCensus(other);
  const bool has_stages = side.grid.pipeline > 1 || other.grid.pipeline > 1;
  for (const auto& [name, list] : TakeCensus(side)) {
    const auto like = others.find(name);
    const int64_t whole = like == others.end() ? list.size : like->second.size;
    if (list.unshared && !(list.outermost && has_stages)) {
      // Where the list is as long as the other side's, weights that differ are a fault, or FSDP's shards.
      const bool counts_on = list.versions > 1 && whole != list.size;
      if (counts_on || list.scattered) ranks_[name] = {counts_on ? list.versions : 1, list.size};
    } else if (!list.outermost && whole > list.size && whole % list.size == 0) {
      // Experts may start as copies of one layer, or every rank may have loaded the first ones.
      const auto ranks = static_cast<size_t>(whole / list.size);
      if (side.grid.data % ranks == 0) ranks_[name] = {ranks, list.size};
    }
  }
}

std::optional<DealtLists::Entry> DealtLists::Find(std::string_view name, size_t batch) const {
  for (const Numbered& entry : NumbersIn(name)) {
    const auto list = ranks_.find(WithoutNumbers(entry.before));
    if (list == ranks_.end()) continue;
    const auto [ranks, size] = list->second;
    return Entry{name.substr(0, name.size() - entry.after.size()),
                 Format("{}{}", entry.before, entry.number + static_cast<int64_t>(batch % ranks) * size)};
  }
  return std::nullopt;
}

bool IsDealtOut(const Row& row) {
  return row.dealt || (StackOf(row) != nullptr && StackOf(row)->form.Is(Level::kData, Cut::Kind::kSlice));
}

std::vector<bool> FindMixtures(const std::vector<Row>& rows) {
  const std::vector<bool> expert = FindExperts(rows);
  std::vector<bool> open = expert;  // It has experts that lie in no mixture so far.
  std::vector<bool> routes(rows.size());
  std::vector<bool> mixture(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    const uint32_t parent = row.op.parent;
    if (row.op.phase != Phase::kForward) continue;
    routes[index] = routes[index] || (row.Weighted() && !expert[index]);
    mixture[index] = open[index] && routes[index] && row.Vouches();
    if (parent == kNoIndex || mixture[index]) continue;
    open[parent] = open[parent] || open[index];
    routes[parent] = routes[parent] || routes[index];
  }
  return mixture;
}

void NoteOtherRows(Side& side, size_t mixture, const std::vector<const Row*>& experts, WorkerPool& pool) {
  if (CheckTokens(side, mixture, experts, pool)) MarkAsMixture(side, side.rows[mixture]);
}

}  // namespace opdiff::shard
