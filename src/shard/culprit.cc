#include "shard/culprit.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "diagnose/replay/residual.h"
#include "diagnose/rounding.h"
#include "opdiff/error.h"
#include "shard/assemble.h"
#include "shard/replicas.h"
#include "tensor/blocks.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/mask.h"

namespace opdiff::shard {
namespace {

using Kind = Cut::Kind;

constexpr double kStandsOut = 2;
constexpr double kEndless = std::numeric_limits<double>::infinity();

// `errors` is by member. The micro-batches of a rank do not count against each other.
std::optional<size_t> OddOne(const Cell& cell, const std::vector<double>& errors) {
  const auto worst = static_cast<size_t>(std::ranges::max_element(errors) - errors.begin());
  for (size_t member = 0; member < errors.size(); ++member) {
    if (&cell.RankOf(member) != &cell.RankOf(worst) && !(errors[worst] > kStandsOut * errors[member]))
      return std::nullopt;
  }
  return worst;
}

// In each place of the joined tensor, the member that it comes from.
TensorPtr Owners(const Cell& cell, Form form) {
  form.placement.data.divisor = 1;
  return Assembled(cell, form, [&](size_t member) {
    return Computed(DType::kFloat64, cell.held[member]->shape(), Access::kRandom,
                    [=](uint64_t, size_t count, std::byte* out) {
                      const std::vector<double> owner(count, static_cast<double>(member));
                      std::memcpy(out, owner.data(), count * sizeof(double));
                    });
  });
}

// Adds how each member differs from its share of the partner.
void AddShares(const Cell& cell, const Form& form, std::vector<pattern::Moments>& shares) {
  const TensorPtr own = Assembled(cell, form);
  const TensorPtr other = Assembled(*cell.partner, PartnerFor(cell, form.pick));
  const TensorPtr owners = Owners(cell, form);
  if (own->elements() != other->elements() || IsComplex(own->dtype()) || IsComplex(other->dtype())) return;
  ForEachBlock<double>(*own, [&](uint64_t first, const std::vector<double>& a) {
    const size_t count = a.size();
    const std::vector<double> b = ReadNumbers<double>(*other, first, count);
    const std::vector<double> owner = ReadNumbers<double>(*owners, first, count);
    for (size_t i = 0; i < count; ++i) {
      const bool alike = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
      if (BothMasks(a[i], b[i]) || (!std::isfinite(b[i]) && alike)) continue;
      shares[static_cast<size_t>(owner[i])].Add(a[i] - b[i], b[i]);
    }
  });
}

std::optional<size_t> ByPartner(const Cell& cell, WorkerPool& pool) {
  const bool readable = HasElements(cell) && HasElements(*cell.partner);
  if (cell.form.Has(Kind::kSum) || cell.form.adds_copies || (cell.form.Divided() && !readable)) return std::nullopt;
  std::vector<double> errors(cell.held.size());
  std::vector<pattern::Moments> shares(cell.held.size());
  for (const size_t pick : Picks(cell, cell.form)) {
    Form form = cell.form;
    form.pick = pick;
    if (!form.Divided()) {
      errors[pick] = cell.held[pick] == nullptr ? 0 : ErrorOfPick(cell, pick, pool);
    } else if (ShapeOf(cell, form) && ShapeOf(*cell.partner, PartnerFor(cell, pick))) {
      AddShares(cell, form, shares);
    }
  }
  for (size_t member = 0; member < errors.size(); ++member)
    errors[member] += std::fmin(std::sqrt(shares[member].error_squared), kEndless);
  return OddOne(cell, errors);
}

std::optional<size_t> ByReplay(const Row& row, const Cell& cell) {
  const replay::Formula* formula = replay::FindFormula(row.op);
  if (formula == nullptr || cell.role != Role::kOutput || row.op.phase != Phase::kForward || !HasElements(cell))
    return std::nullopt;
  std::vector<double> errors;
  for (size_t member = 0; member < cell.held.size(); ++member) {
    if (cell.held[member] == nullptr) return std::nullopt;
    const Run& run = cell.RankOf(member).run;
    uint32_t variants = 1;
    const auto attempt = replay::Prepare(
        *formula, {&run, &run.OperatorOf(*cell.held[member]), nullptr, cell.held[member]}, {}, variants);
    const std::optional<replay::Residual> residual = attempt ? Evaluate(*attempt, kEndless) : std::nullopt;
    if (!residual) return std::nullopt;
    errors.push_back(std::max(residual->error, Floor(cell.lead->dtype())));
  }
  return OddOne(cell, errors);
}

// NaN spreads through a sum, and through a replay.
std::optional<size_t> ByNonFinite(const Cell& cell) {
  std::vector<double> errors;
  errors.reserve(cell.held.size());
  for (const Value* value : cell.held) {
    const bool finite = value == nullptr || std::isfinite(value->statistics[kMax].Number().value_or(0));
    errors.push_back(finite ? 0 : 1);
  }
  return OddOne(cell, errors);
}

}  // namespace

pattern::Found PatternOfShare(const Cell& cell, size_t member) {
  const bool sliced = cell.form.Has(Kind::kSlice) && !cell.form.Has(Kind::kSum) && !cell.form.adds_copies;
  if (!sliced || cell.partner == nullptr || !HasElements(cell) || !HasElements(*cell.partner)) return std::nullopt;
  std::vector<pattern::Moments> shares(cell.held.size());
  try {
    AddShares(cell, cell.form, shares);
  } catch (const Error&) {
    return std::nullopt;  // The region stands.
  }
  // A share that is all zero is best told as a region.
  const bool telling = shares[member].count > 1 && std::abs(shares[member].Factor()) > 1e-3;
  return telling ? pattern::ScaleOrOffset(shares[member]) : std::nullopt;
}

std::optional<size_t> MemberAtFault(const Row& row, const Cell& cell, WorkerPool& pool) {
  if (cell.side->grid.tensor * cell.side->grid.data == 1) return 0;
  if (cell.partner == nullptr || !cell.form.Placed()) return std::nullopt;
  if (!cell.IsTensor() || !cell.partner->IsTensor()) {
    std::vector<double> errors;
    errors.reserve(cell.held.size());
    for (const Value* value : cell.held)
      errors.push_back(value == nullptr || value->scalar == cell.partner->lead->scalar ? 0 : 1);
    return OddOne(cell, errors);
  }
  try {
    std::optional<size_t> member = ByPartner(cell, pool);
    if (!member) member = ByNonFinite(cell);
    return member ? member : ByReplay(row, cell);
  } catch (const Error&) {
    return std::nullopt;  // The finding stands without a rank.
  }
}

}  // namespace opdiff::shard
