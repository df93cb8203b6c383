#include "shard/exchanges.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "shard/experts.h"
#include "shard/infer.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

// FSDP's collectives take weights, in flat buffers.
bool TradesActivations(const Row& row) {
  return row.communicates() && !row.Reduces() && std::ranges::any_of(row.cells, [](const Cell* cell) {
           return cell->IsTensor() && cell->lead->shape().size() > 1;
         });
}

bool IsCompared(const Cell* cell) {
  return cell->partner != nullptr && cell->partner->IsTensor() && !cell->form.placement.local;
}

// For each forward row, the innermost module around it in which the ranks trade, or kNoIndex.
std::vector<uint32_t> FindExchanges(const std::vector<Row>& rows) {
  std::vector<bool> trades = FindMixtures(rows);
  for (const Row& row : rows) {
    if (row.op.parent != kNoIndex && TradesActivations(row) && rows[row.op.parent].Vouches())
      trades[row.op.parent] = true;
  }
  std::vector<uint32_t> around(rows.size(), kNoIndex);
  for (size_t index = rows.size(); index-- > 0;) {
    const uint32_t parent = rows[index].op.parent;
    if (parent != kNoIndex) around[index] = trades[parent] ? parent : around[parent];
  }
  return around;
}

double WorstError(const Cell& cell, WorkerPool& pool) {
  if (!cell.form.Placed()) return 1;
  double worst = 0;
  for (const size_t pick : Picks(cell, cell.form)) worst = std::max(worst, ErrorOfPick(cell, pick, pool));
  return worst;
}

// How far a tensor may be from its partner, if it has the same rows in the same order as that.
double NoiseOf(const Cell& cell, double arriving) {
  return std::min(4 * (arriving + std::max(Floor(cell.lead->dtype()), Floor(cell.partner->lead->dtype()))), kFits);
}

// Whether it has its partner's rows. `arriving` is the error of the exchange's input. Experts take counts beside their
// rows. Any other operator may rearrange its rows, if it packs them or also takes indices or what its partner is not
// given. Then its results must line up too.
bool LinesUp(const Row& row, double arriving, WorkerPool& pool) {
  const auto is_data = [](const Cell* cell) {
    return cell->role == Role::kInput && cell->IsTensor() && !cell->is_weight;
  };
  const auto is_rows = [&](const Cell* cell) { return is_data(cell) && IsCompared(cell) && HoldsFloats(*cell->lead); };
  // The joined runs are paired anew, which may give it a partner that nothing here has checked.
  if (std::ranges::none_of(row.cells, IsCompared)) return false;
  const auto rows = std::ranges::count_if(row.cells, is_rows);
  const bool may_rearrange =
      rows == 0 || row.op.Has(Trait::kPacks) || (!row.Weighted() && rows < std::ranges::count_if(row.cells, is_data));
  return std::ranges::all_of(row.cells, [&](const Cell* cell) {
    const bool counts = may_rearrange ? cell->IsTensor() && IsCompared(cell) && !cell->is_weight : is_rows(cell);
    if (!counts) return true;
    // Where the rows came in right, a result that is less than wholly off is a fault, and must stay in sight.
    const double limit = cell->role == Role::kOutput && rows > 0 ? kFits : NoiseOf(*cell, arriving);
    return WorstError(*cell, pool) <= (HoldsFloats(*cell->lead) ? limit : 0);
  });
}

// Its partner cannot judge a call that was set aside, but a replay can. The member that fits it worst stands for all.
void KeepWorstMember(Row& row) {
  const Cell* result = row.First(Role::kOutput);
  if (result == nullptr) return;
  const std::vector<double> errors = ReplayErrors(row, *result);
  if (errors.empty()) return;
  const auto worst = static_cast<size_t>(std::ranges::max_element(errors) - errors.begin());
  // A row may have adopted the bias of a later one.
  const auto is_own = [&](const Cell* cell) {
    return cell->held[worst] != nullptr && cell->held[worst]->op == result->held[worst]->op;
  };
  if (result->held[worst] == nullptr || !std::ranges::all_of(row.cells, is_own)) return;
  for (Cell* cell : row.cells) cell->form.pick = worst;
  row.stands_alone = true;
}

// The ranks' optimizers take other experts at the same place, so only the next step's weights can judge them.
void SetAsideOptimizer(std::vector<Row>& rows) {
  const auto before = std::find_if(rows.rbegin(), rows.rend(), [](const Row& row) {
    return row.op.kind != OpKind::kCall || row.op.phase != Phase::kForward;
  });
  if (before == rows.rend() || before->op.phase == Phase::kForward) return;
  for (Row& row : std::span(before.base(), rows.end())) {
    row.optimizes = true;
    for (Cell* cell : row.cells) MakeLocal(row, *cell);
  }
}

// Tells the user where tensors go uncompared.
void NoteExchanges(Side& side, const std::vector<uint32_t>& exchanges, const std::vector<bool>& own) {
  std::vector<std::string> places;
  for (size_t index = 0; index < own.size(); ++index) {
    if (own[index]) AddMessages({WithoutNumbers(side.rows[exchanges[index]].op.path)}, places);
  }
  if (places.empty()) return;
  std::ranges::replace(places, std::string(), std::string("the model"));
  side.notes.push_back(Format("Inside {}, what each rank has in an order of its own is not compared.", Listed(places)));
}

}  // namespace

void SetAsideExchanges(Side& side, const Side& other, WorkerPool& pool) {
  if (side.Width(Level::kData) == 1 || InStep(side, other, Level::kData)) return;
  const std::vector<uint32_t> exchanges = FindExchanges(side.rows);
  std::map<uint32_t, double> arriving;
  std::map<uint32_t, std::vector<const Row*>> experts;
  std::set<uint32_t> rerouted;
  std::vector<bool> own(side.rows.size());
  for (size_t index = 0; index < side.rows.size(); ++index) {
    Row& row = side.rows[index];
    const uint32_t exchange = row.forward == kNoIndex ? kNoIndex : exchanges[row.forward];
    if (exchange == kNoIndex || row.op.phase == Phase::kParameterGradient) continue;
    if (!arriving.contains(exchange)) arriving[exchange] = WorstError(*side.rows[exchange].First(Role::kInput), pool);
    if (row.forward == index) own[index] = !LinesUp(row, arriving[exchange], pool);
    if (row.forward == index && row.op.kind == OpKind::kModule && IsDealtOut(row)) {
      if (!side.rows[row.op.parent].dealt) experts[exchange].push_back(&row);
      if (own[index]) rerouted.insert(exchange);
    }
    for (Cell* cell : row.cells) {
      const bool is_count = cell->role == Role::kInput && IsCompared(cell) && HoldsIntegers(*cell->lead);
      if (cell->role != Role::kParameter && (own[row.forward] || (is_count && WorstError(*cell, pool) > 0)))
        MakeLocal(row, *cell);
    }
  }
  pool.ForEach(own.size(), [&](size_t index) {
    if (own[index] && side.rows[index].op.kind == OpKind::kCall) KeepWorstMember(side.rows[index]);
  });
  NoteExchanges(side, exchanges, own);
  for (const uint32_t mixture : rerouted) NoteOtherRows(side, mixture, experts[mixture], pool);
  if (std::ranges::any_of(side.rows, &Row::dealt)) SetAsideOptimizer(side.rows);
}

}  // namespace opdiff::shard
