#include "shard/strays.h"

#include <algorithm>
#include <cmath>

#include "diagnose/rounding.h"
#include "shard/side.h"

namespace opdiff::shard {
namespace {

constexpr double kFloors = 4;

// Each rank keeps running statistics of its own, and a product's operand may be an activation.
bool IsShared(const Row& row, const Cell& cell) {
  if (!cell.is_weight || cell.is_gradient || cell.partner == nullptr || !HoldsFloats(*cell.lead)) return false;
  const Form& form = cell.form;
  const bool trained =
      cell.lead->requires_grad.value_or(cell.role == Role::kParameter || cell.lead->shape().size() > 1);
  const bool divided = form.Is(Level::kData, Cut::Kind::kSlice) ||
                       (row.type() == "matmul" && !form.Is(Level::kData, Cut::Kind::kReplica));
  return trained && !divided && form.Placed() && cell.partner->Alike(Level::kData);
}

// The extremes are elements, while a norm is rounded, and summed in the device's own order.
bool Differ(const Value& a, const Value& b) {
  const auto apart = [&](Statistic which, double limit) {
    const std::optional<double> one = a.statistics[which].Number();
    const std::optional<double> other = b.statistics[which].Number();
    return one && other && std::abs(*one - *other) > limit;
  };
  const double of_element = kFloors * Floor(DType::kFloat32) * LargestMagnitude(a);
  const double of_norm = std::max(kFloors * Floor(a.dtype()), 1e-4) * a.statistics[kNorm].Number().value_or(0);
  return apart(kMax, of_element) || apart(kMin, of_element) || apart(kNorm, of_norm);
}

// Each member is held against the first data-parallel rank's, in the same micro-batch.
bool Strays(const Cell& cell) {
  const size_t per_batch = cell.side->grid.tensor * cell.side->passes;
  for (size_t member = per_batch; member < cell.held.size(); ++member) {
    const Value* own = cell.held[member];
    const Value* first = cell.held[member % per_batch];
    if (own != nullptr && first != nullptr && Differ(*first, *own)) return true;
  }
  return false;
}

}  // namespace

std::vector<size_t> StrayWeights(const MeasuredRuns& runs) {
  std::vector<size_t> strays;
  if (!runs.target.sharding) return strays;
  const Side& side = *runs.target.sharding->side;
  for (const ValuePair& pair : runs.pairing.values) {
    if (!pair.Paired()) continue;
    const Cell& cell = *side.by_value[pair.target->id];
    if (IsShared(side.rows[pair.target->op], cell) && Strays(cell)) strays.push_back(runs.pairing.IndexOf(pair));
  }
  return strays;
}

}  // namespace opdiff::shard
