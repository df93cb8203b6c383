#include "port/grounds.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_set>

#include "diagnose/difference.h"
#include "run/operators.h"

namespace opdiff::port {
namespace {

// Runs that share this much of their modules' names are of one program, and so are those that pair nearly wholly.
constexpr double kSameNames = 0.8;
constexpr double kSameOperators = 0.95;
// A model with fewer classes of its own may have renamed them all.
constexpr size_t kFewestClasses = 3;
// A matrix in another order is further off than the first, and a gain that was moved into one than the second.
constexpr double kOtherMatrix = 0.5;
constexpr double kOtherVector = 0.1;

bool Trains(const Run& run) { return !std::ranges::all_of(run.ops, IsForward); }

bool HaveSameRecords(const Run& target, const Run& golden) {
  return std::ranges::equal(target.ops, golden.ops, {}, &Operator::name, &Operator::name);
}

// The share of the longer list of modules that the other has too. A layer that one side skips leaves the same kinds of
// modules, which is what `by_kind` goes by.
double SharedModules(const Run& target, const Run& golden, bool by_kind) {
  std::array<std::unordered_set<std::string>, 2> names;
  for (const size_t side : {kTarget, kGolden}) {
    for (const Operator& op : (side == kTarget ? target : golden).ops) {
      if (op.kind == OpKind::kModule) names[side].insert(by_kind ? WithoutNumbers(op.stem) : std::string(op.path));
    }
  }
  const auto shared =
      std::ranges::count_if(names[kTarget], [&](const std::string& name) { return names[kGolden].contains(name); });
  const auto [fewer, more] = std::minmax({names[kTarget].size(), names[kGolden].size()});
  // A run that was cut short has only some of its names.
  const size_t all = target.gaps.empty() && golden.gaps.empty() ? more : fewer;
  return all == 0 ? 1 : static_cast<double>(shared) / static_cast<double>(all);
}

// Of the kinds of operators that both runs have.
double PairedShare(const Pairing& pairing) {
  std::array<std::array<bool, 3>, 2> has{};
  for (const OpPair& op : pairing.ops) {
    if (op.target != nullptr) has[kTarget][static_cast<size_t>(op.target->kind)] = true;
    if (op.golden != nullptr) has[kGolden][static_cast<size_t>(op.golden->kind)] = true;
  }
  double paired = 0;
  double all = 0;
  for (const OpPair& op : pairing.ops) {
    const auto kind = static_cast<size_t>(op.Either().kind);
    if (!IsForward(op.Either()) || !has[kTarget][kind] || !has[kGolden][kind]) continue;
    paired += op.Paired() && op.reason < PairReason::kFused ? 1 : 0;
    all += 1;
  }
  return all == 0 ? 0 : paired / all;
}

bool IsWeight(const Run& run, const ValuePair& pair) {
  return pair.Paired() && pair.target->IsTensor() && pair.golden->IsTensor() &&
         IsForward(run.OperatorOf(*pair.target)) && run.OperatorOf(*pair.target).IsWeight(*pair.target);
}

// Any other difference is a wrong weight, which pairing operators shows even where no token reads it.
bool IsRearranged(const ValuePair& pair, const Metrics& metrics) {
  constexpr double kSameNorm = 0.01;
  const auto is_constant = [](const Value* value) {
    return value->HasStatistics() && value->statistics[kMax] == value->statistics[kMin];
  };
  if (pair.target->shape().size() > 1)
    return metrics.RelativeError() > kOtherMatrix &&
           std::abs(metrics.target_norm / metrics.golden_norm - 1) < kSameNorm;
  return metrics.RelativeError() > kOtherVector && is_constant(pair.target) != is_constant(pair.golden);
}

bool HasModules(const Run& run) { return std::ranges::count(run.ops, OpKind::kModule, &Operator::kind) > 0; }

// Of the first tensor that each pass is given.
std::vector<Shape> GivenShapes(const Run& run) {
  std::vector<Shape> shapes;
  const auto first = std::ranges::find_if(run.ops, IsModelCall);
  for (const Operator& op : run.ops) {
    const bool begins = first != run.ops.end() ? IsModelCall(op) && op.stem == first->stem
                                               : op.kind == OpKind::kSaved && op.stem == run.ops[0].stem;
    const Value* given = begins ? FirstTensor(op, op.kind == OpKind::kSaved ? Role::kOutput : Role::kInput) : nullptr;
    if (given != nullptr) shapes.push_back(given->shape());
  }
  return shapes;
}

}  // namespace

bool CanBePorted(const Run& run) {
  return run.detail == Detail::kElements && !run.ops.empty() && !run.sharding && !run.saved && !run.compiled;
}

std::optional<Ground> GroundOf(const Run& target, const Run& golden, const Pairing& pairing) {
  if (target.saved_by_hand != golden.saved_by_hand) return Ground::kOtherCode;
  const auto is_compiled = [](const Run& run) { return std::ranges::count(run.ops, "Inductor", &Operator::path) > 0; };
  if (is_compiled(target) != is_compiled(golden) && !Trains(target) && !Trains(golden)) return Ground::kOtherCode;
  const auto has_other_size = [&](const ValuePair& pair) {
    return IsWeight(target, pair) && pair.target->shape() != pair.golden->shape();
  };
  if (!HaveSameRecords(target, golden) && !target.saved_by_hand) {
    const bool has_other_names = HasModules(target) && HasModules(golden) &&
                                 SharedModules(target, golden, false) < kSameNames &&
                                 SharedModules(target, golden, true) < 1;
    if ((has_other_names && PairedShare(pairing) < kSameOperators) ||
        std::ranges::any_of(pairing.values, has_other_size))
      return Ground::kOtherCode;
  }
  if (!Trains(target) && !Trains(golden) && GivenShapes(target) != GivenShapes(golden) &&
      (!target.saved_by_hand || PairedShare(pairing) > 0))
    return Ground::kOtherBatches;
  return target.saved_by_hand && PairedShare(pairing) < kSameNames / 2 ? std::optional(Ground::kOtherCode)
                                                                       : std::nullopt;
}

bool GoesOnInSteps(const Run& target, const Run& golden, const Pairing& pairing, bool has_as_many) {
  const std::optional<Ground> ground = GroundOf(target, golden, pairing);
  return !Trains(target) && !Trains(golden) && ground && (ground == Ground::kOtherCode || !has_as_many);
}

// A model that was only renamed has the same weights, and some of the same classes.
bool IsPortOf(const Run& target, std::span<const ModuleOutline> golden) {
  if (!CanBePorted(target) || Trains(target)) return false;
  std::map<std::string_view, const Operator*> modules;
  for (const Operator& op : target.ops) {
    if (op.kind == OpKind::kModule) modules.emplace(op.path, &op);
  }
  std::multiset<uint64_t> sizes;
  std::set<std::string_view> own_types;
  size_t shared = 0;
  for (const ModuleOutline& module : golden) {
    sizes.insert(module.weights.begin(), module.weights.end());
    if (!module.is_standard) own_types.insert(module.type);
    shared += modules.contains(module.path) ? 1 : 0;
  }
  if (static_cast<double>(shared) >= kSameNames / 2 * static_cast<double>(modules.size())) return target.saved_by_hand;
  bool shares_type = own_types.size() < kFewestClasses;
  for (const auto& [path, op] : modules) {
    shares_type = shares_type || own_types.contains(op->type);
    const Value* matrix = MatrixOf(*op);
    if (matrix != nullptr && !sizes.contains(matrix->elements())) return true;
  }
  return !shares_type;
}

std::optional<Ground> GroundOf(const MeasuredRuns& runs) {
  const bool has_same_records = HaveSameRecords(runs.target, runs.golden);
  std::optional<Ground> ground;
  for (const ValuePair& pair : runs.pairing.values) {
    const auto* metrics = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
    if (metrics == nullptr || metrics->RelativeError() == 0) continue;
    const Operator& op = runs.target.OperatorOf(*pair.target);
    if (!has_same_records && IsWeight(runs.target, pair) && IsRearranged(pair, *metrics) && !Trains(runs.target))
      return Ground::kOtherCode;
    if (IsModelCall(op) && pair.target == FirstTensor(op, Role::kInput) && metrics->RelativeError() > kOtherVector / 10)
      ground = Ground::kOtherBatches;
  }
  return ground && !Trains(runs.target) && !Trains(runs.golden) ? ground : std::nullopt;
}

}  // namespace opdiff::port
