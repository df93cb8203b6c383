#include "shard/inspector.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/format.h"
#include "diagnose/difference.h"
#include "diagnose/pattern/shapes.h"
#include "diagnose/replay/replayer.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "shard/assemble.h"
#include "shard/infer.h"
#include "shard/join.h"
#include "shard/probe.h"
#include "shard/side.h"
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
void AddShares(const Cell& cell, const Form& form, std::vector<FitSums>& shares) {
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
      shares[static_cast<size_t>(owner[i])].Add(FitSums::Of(a[i], b[i]));
    }
  });
}

std::optional<size_t> ByPartner(const Cell& cell, WorkerPool& pool) {
  const bool readable = HasElements(cell) && HasElements(*cell.partner);
  if (cell.form.Has(Kind::kSum) || cell.form.adds_copies || (cell.form.Divided() && !readable)) return std::nullopt;
  std::vector<double> errors(cell.held.size());
  std::vector<FitSums> shares(cell.held.size());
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
  const std::vector<double> errors = ReplayErrors(row, cell);
  return errors.empty() ? std::nullopt : OddOne(cell, errors);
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

// One factor or offset may explain the error of a slice, which in the whole tensor is just a region.
pattern::Found PatternOfShare(const Cell& cell, size_t member) {
  const bool sliced = cell.form.Has(Kind::kSlice) && !cell.form.Has(Kind::kSum) && !cell.form.adds_copies;
  if (!sliced || cell.partner == nullptr || !HasElements(cell) || !HasElements(*cell.partner)) return std::nullopt;
  std::vector<FitSums> shares(cell.held.size());
  try {
    AddShares(cell, cell.form, shares);
  } catch (const Error&) {
    return std::nullopt;  // The region stands.
  }
  // A share that is all zero is best told as a region.
  const bool telling = shares[member].count > 1 && std::abs(shares[member].Factor()) > 1e-3;
  return telling ? pattern::ScaleOrOffset(shares[member]) : std::nullopt;
}

// The member whose share of a tensor is far worse than that of any other rank, if there is one. Shares are held against
// the partner, or, where that cannot tell, an output against a replay of the member's own inputs.
std::optional<size_t> MemberAtFault(const Row& row, const Cell& cell, WorkerPool& pool) {
  if (cell.side->grid.tensor * cell.side->grid.data == 1) return 0;
  if (row.stands_alone) return ByReplay(row, cell);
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

// A call outside all modules, as an optimizer's, may take a module's weight or that weight's gradient. The partner
// shows which, as the ranks' own shards of it are in no module's record.
const Row* OwnerOf(const Cell& cell) {
  if (cell.partner == nullptr || !cell.partner->IsTensor()) return nullptr;
  const uint64_t identity = cell.partner->Identity();
  const auto is_it = [&](const Cell* own) {
    return (own->role == Role::kParameter || own->of_weight) && own->Identity() == identity;
  };
  const Row* owner = nullptr;
  for (const Row& row : cell.partner->side->rows) {
    if (row.partner == nullptr || std::ranges::none_of(row.cells, is_it)) continue;
    if (owner != nullptr && owner->op.stem != row.partner->op.stem) return nullptr;
    owner = row.partner;
  }
  return owner;
}

class RankInspector final : public Inspector {
 public:
  RankInspector(const MeasuredRuns& runs, WorkerPool& pool) : runs_(runs), pool_(pool) {}

  void AddTo(Evidence& evidence) const override {
    if (!runs_.target.sharding) return;
    const Side& side = *runs_.target.sharding->side;
    evidence.rank_faults = side.faults;
    for (const ValuePair& pair : runs_.pairing.values) {
      const Cell* cell = pair.Paired() ? side.by_value[pair.target->id] : nullptr;
      if (cell != nullptr && IsShared(side.rows[pair.target->op], *cell) && Strays(*cell))
        evidence.stray_weights.push_back(runs_.pairing.IndexOf(pair));
    }
    // Gradients are replayed from the forward and the backward record.
    const std::vector<uint32_t> forward = ForwardRecords(runs_.target);
    std::vector<bool> by_call(side.rows.size());
    for (size_t op = 0; op < side.rows.size(); ++op) {
      if (side.rows[op].unreplayable && forward[op] != kNoIndex && side.rows[op].op.phase != Phase::kParameterGradient)
        by_call[forward[op]] = true;
    }
    for (size_t op = 0; op < side.rows.size(); ++op)
      evidence.unreplayable.push_back(side.rows[op].unreplayable ||
                                      (forward[op] != kNoIndex && forward[op] != op && by_call[forward[op]]));
    if (runs_.measurements.basis != Detail::kElements) return;
    const Replayer replayer(runs_, evidence);
    evidence.replays.resize(runs_.pairing.values.size());
    pool_.ForEach(side.rows.size(), [&](size_t op) {
      const Value* result = side.rows[op].stands_alone ? FirstTensor(runs_.target.ops[op], Role::kOutput) : nullptr;
      if (result != nullptr) evidence.replays[runs_.pairing.IndexOf(*result)] = replayer.CheckAlone(*result);
    });
  }

  std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                WorkerPool& pool) const override {
    // Finding a fault's rank reads its tensors again, and the screen shows only the first few.
    constexpr size_t kMostPlaced = 64;
    std::vector<Insight> insights(faults.size());
    for (size_t index = 0; index < faults.size(); ++index) {
      const ValuePair& pair = runs_.pairing.values[faults[index].pair];
      if (runs_.target.sharding) {
        const Side& side = *runs_.target.sharding->side;
        const Cell& cell = *side.by_value[pair.target->id];
        const bool compared =
            index < kMostPlaced && !(faults[index].of_ranks != nullptr && faults[index].symptom != Symptom::kNone);
        const auto member = compared ? MemberAtFault(side.rows[pair.target->op], cell, pool) : std::nullopt;
        insights[index] = Place(faults[index], descriptions[index], cell, member);
        if (const Row* owner = compared && !insights[index].module_path ? OwnerOf(cell) : nullptr)
          insights[index].module_path = ModulePath(*owner->held[owner->Lead()]);
      } else if (const Cell* cell = pair.Paired() ? runs_.golden.sharding->side->by_value[pair.golden->id] : nullptr) {
        if (cell->form.placement.misfit) insights[index].shards = MisfitText(*cell->partner);
      }
    }
    return insights;
  }

 private:
  static std::string ShardsText(const Fault& fault, const Cell& cell, std::optional<size_t> member) {
    const Side& side = *cell.side;
    if (fault.of_ranks != nullptr) return fault.of_ranks->words;
    if (fault.symptom == Symptom::kStrayWeight)
      return "the data-parallel ranks hold different values of this weight, and should hold the same";
    if (member && side.members() > 1 && side.ranks.size() > side.grid.pipeline) {
      return Format("the error lies in the {} of rank {} alone", cell.form.Divided() ? "share" : "copy",
                    cell.RankOf(*member).number.value_or(0));
    }
    if (cell.form.placement.misfit) return MisfitText(cell);
    const bool unlike = cell.IsTensor() && cell.form.Is(Level::kTensor, Kind::kReplica) && !cell.Alike(Level::kTensor);
    return unlike ? "the ranks hold different tensors where each should hold the whole one" : "";
  }

  static Insight Place(const Fault& fault, const Description& whole, const Cell& cell, std::optional<size_t> member) {
    const Row& row = cell.side->rows[fault.op];
    // The joined run's names are those of one process, which no rank's dump need have.
    const Operator& own = *row.held[member && row.held[*member] != nullptr ? *member : row.Lead()];
    Insight insight{
        .op = std::string(own.name), .module_path = ModulePath(own), .shards = ShardsText(fault, cell, member)};
    if (member) insight.rank = cell.RankOf(*member).number;
    if (fault.of_ranks != nullptr && (fault.of_ranks->rank || !row.communicates())) insight.rank = fault.of_ranks->rank;
    if (member && (whole.pattern == Pattern::kRegion || whole.pattern == Pattern::kOther))
      insight.description = PatternOfShare(cell, *member);
    if (insight.description) insight.description->symptom = whole.symptom;
    const auto add = [&](std::string_view joint, const std::string& more) {
      insight.shards.append(insight.shards.empty() ? "" : joint).append(more);
    };
    if (cell.side->grid.pipeline > 1) add("; ", Format("in pipeline stage {}", row.stage));
    if (own.name != row.op.name) add(", and ", Format("renumbered as {} in the tables", row.op.name));
    return insight;
  }

  const MeasuredRuns& runs_;
  WorkerPool& pool_;
};

}  // namespace

std::unique_ptr<Inspector> InspectRanks(const MeasuredRuns& runs, WorkerPool& pool) {
  return runs.target.sharding || runs.golden.sharding ? std::make_unique<RankInspector>(runs, pool) : nullptr;
}

}  // namespace opdiff::shard
