#include "weights/conversion.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "opdiff/error.h"
#include "run/saved.h"
#include "tensor/views.h"
#include "weights/idle.h"
#include "weights/intent.h"
#include "weights/layout.h"
#include "weights/llama_cpp.h"
#include "weights/mistakes.h"
#include "weights/names.h"
#include "weights/rescaled.h"
#include "weights/rounding.h"

namespace opdiff::weights {
namespace {

constexpr size_t kMostDescribed = 16;
constexpr size_t kMostLookedAt = 512;

// It returns null for what cannot be a weight.
const Weight* AddWeight(const Run& run, const Operator& op, Weights& weights) {
  const Value& value = op.values[0];
  const SavedTensors::Entry& entry = run.saved->entries[value.op];
  if (!entry.is_tensor || entry.optional || !IsFloat(value.dtype().value_or(DType::kBool)) || value.elements() == 0)
    return nullptr;
  return &weights.emplace_back(op.name, value.op, run.open(value));
}

// Equal names promise equal shapes, unless the target says that its vocabulary has grown, or few names are equal.
bool IsSettled(const MeasuredRuns& runs, const OpPair& op, size_t named) {
  if (!op.Paired()) return false;
  const Shape& own = op.target->values[0].shape();
  const Shape& other = op.golden->values[0].shape();
  if (own == other) return true;
  const bool is_padded = own.size() == 2 && other.size() == 2 && own[1] == other[1] && MayBePadded(own[0], other[0]) &&
                         ParseCount(Lookup(runs.target.saved->metadata, "vocab_size")) == own[0];
  return !is_padded && 2 * named >= runs.target.ops.size();
}

// If the other layers' weights of this name have their partners, it has lost its own, and a loader would miss it.
Weights Unpaired(const MeasuredRuns& runs, const Run& run, const Operator* OpPair::*side, size_t named) {
  std::set<std::string> settled;
  std::vector<const Operator*> lone;
  for (const OpPair& op : runs.pairing.ops) {
    if (op.*side != nullptr)
      IsSettled(runs, op, named) ? void(settled.insert(FamilyOf((op.*side)->name))) : lone.push_back(op.*side);
  }
  std::ranges::stable_sort(lone, NaturalLess, &Operator::name);
  Weights weights;
  for (const Operator* op : lone) {
    if (!settled.contains(FamilyOf(op->name))) AddWeight(run, *op, weights);
  }
  return weights;
}

std::vector<Expected> PairByContent(const MeasuredRuns& runs, WorkerPool& pool) {
  const auto named = static_cast<size_t>(std::ranges::count_if(
      runs.pairing.values, [](const ValuePair& pair) { return pair.Paired() && pair.HasTensor(); }));
  if (std::ranges::all_of(runs.pairing.ops,
                          [&](const OpPair& op) { return op.target == nullptr || IsSettled(runs, op, named); }))
    return {};
  const Weights targets = Unpaired(runs, runs.target, &OpPair::target, named);
  const Weights goldens = Unpaired(runs, runs.golden, &OpPair::golden, named);
  if (targets.empty() || goldens.empty()) return {};
  return LayOut(LinkWeights(targets, goldens, named, pool), runs.target, runs.golden);
}

// GGUF's layout holds for the pairs that the user has chosen, too.
std::vector<Expected> LayOutMapped(const MeasuredRuns& runs) {
  if (ArchitectureOf(runs.target).empty() == ArchitectureOf(runs.golden).empty()) return {};
  Weights weights;
  Links links;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) continue;
    Link link{AddWeight(runs.target, *op.target, weights), 0, {{AddWeight(runs.golden, *op.golden, weights)}}};
    if (link.whole == nullptr || link.parts[0].weight == nullptr) continue;
    if (!link.Fits()) link.parts[0].reading = 1;
    if (link.Fits()) links.of_targets.push_back(std::move(link));
  }
  TurnSquares(links.of_targets);
  return LayOut(std::move(links), runs.target, runs.golden);
}

// The golden with the views in the place of the weights that they are made of. It says where each operator has gone.
class NewGolden {
 public:
  NewGolden(Run golden, const std::vector<Expected>& all)
      : old_(std::make_shared<Run>(std::move(golden))), saved_(*old_->saved) {
    saved_.entries.clear();
    std::vector<bool> replaced(old_->ops.size());
    for (const Expected& expected : all) {
      for (const uint32_t op : expected.goldens) replaced[op] = true;
    }
    for (uint32_t op = 0; op < old_->ops.size(); ++op) kept.push_back(replaced[op] ? kNoIndex : Add(op, nullptr));
    for (const Expected& expected : all)
      views.push_back(Add(expected.goldens[0], expected.words.empty() ? nullptr : expected.tensor));
  }

  Run Take() && {
    run_.origin = old_->origin;
    run_.detail = old_->detail;
    run_.saved_by_hand = old_->saved_by_hand;
    run_.independent = old_->independent;
    run_.warnings = old_->warnings;
    run_.gaps = old_->gaps;
    run_.saved = std::make_shared<SavedTensors>(std::move(saved_));
    run_.open = [old = old_, sources = std::move(sources_)](const Value& value) {
      const auto& [op, view] = sources[value.id];
      return view ? view : old->open(old->ops[op].values[0]);
    };
    return std::move(run_);
  }

  std::vector<uint32_t> kept;
  std::vector<uint32_t> views;

 private:
  uint32_t Add(uint32_t op, const TensorPtr& view) {
    Value value = old_->ops[op].values[0];
    // A view may be wider than the weight was, but it has been rounded as the weight has.
    if (view) value.signature = run_.Intern(ValueKind::kTensor, "tensor", value.DTypeName(), view->shape());
    run_.Add(old_->ops[op], {&value, 1});
    saved_.entries.push_back(old_->saved->entries[op]);
    sources_.emplace_back(op, view);
    return static_cast<uint32_t>(sources_.size() - 1);
  }

  std::shared_ptr<Run> old_;
  SavedTensors saved_;
  Run run_;
  std::vector<std::pair<uint32_t, TensorPtr>> sources_;
};

// Returns the golden in the shape in which the target is coded.
TensorPtr AsCoded(const QuantizedTensor& target, const TensorPtr& golden) {
  return Reshaped(target.format().transposed && golden->shape().size() == 3 ? Permuted(golden, {0, 2, 1}) : golden,
                  target.shape());
}

}  // namespace

bool AreCheckpoints(const Run& target, const Run& golden) {
  return target.saved && golden.saved && (target.saved->checkpoint || golden.saved->checkpoint);
}

Conversion::Conversion(MeasuredRuns& runs, bool pairs_by_content, WorkerPool& pool) {
  const std::vector<Expected> all = pairs_by_content ? PairByContent(runs, pool) : LayOutMapped(runs);
  if (all.empty()) return;

  std::vector<Partner> partners(runs.target.ops.size());
  for (size_t op = 0; op < partners.size(); ++op) {
    const OpPair& pair = runs.pairing.ops[op];
    if (pair.Paired()) partners[op] = {pair.golden->values[0].op, pair.reason};
  }
  std::vector<std::vector<std::string_view>> counterparts(partners.size());
  for (const Expected& expected : all) {
    for (const uint32_t op : expected.goldens) counterparts[expected.target].push_back(runs.golden.ops[op].name);
  }
  NewGolden golden(std::move(runs.golden), all);
  for (Partner& partner : partners)
    partner.golden = partner.golden == kNoIndex ? kNoIndex : golden.kept[partner.golden];
  for (size_t index = 0; index < all.size(); ++index)
    partners[all[index].target] = {golden.views[index], PairReason::kViews};
  runs.golden = std::move(golden).Take();
  runs.pairing = PairValues(runs.target, runs.golden, partners);
  runs.pairing.counterparts = std::move(counterparts);
  for (const Expected& expected : all)
    views_[runs.pairing.IndexOf(runs.target.ops[expected.target].values[0])] = expected.words;
}

void Conversion::Examine(MeasuredRuns& runs, bool allows_quantization, WorkerPool& pool) {
  ExcuseIdleTensors(runs);
  open_target_ = runs.target.open;
  open_golden_ = runs.golden.open;
  std::vector<size_t> indices;
  std::vector<QuantizedPair> quantized;
  for (const ValuePair& pair : runs.pairing.values) {
    const size_t index = runs.pairing.IndexOf(pair);
    const auto* metrics = runs.measurements.Get<Metrics>(index);
    if (metrics == nullptr || !IsFloat(pair.golden->dtype().value_or(DType::kBool)) || metrics->elements == 0) continue;
    const QuantizedPtr& own = runs.target.saved->entries[pair.target->op].quantized;
    const QuantizedPtr& other = runs.golden.saved->entries[pair.golden->op].quantized;
    compared_[index] = {runs.golden.OperatorOf(*pair.golden).name, pair.target, pair.golden, own};
    // Two checkpoints of one format are expected to have the same codes.
    if (!own || !allows_quantization || metrics->Identical() || (other && other->format().name == own->format().name))
      continue;
    indices.push_back(index);
    quantized.push_back({own, AsCoded(*own, open_golden_(*pair.golden)), metrics, other});
  }
  const std::vector<double> limits = FindLimits(quantized, pool);
  for (size_t at = 0; at < indices.size(); ++at) limits_[indices[at]] = limits[at];
  if (std::ranges::any_of(quantized, [](const QuantizedPair& pair) { return !pair.target->format().nearest; }))
    WithdrawRescaled(runs, pool);
}

void Conversion::WithdrawRescaled(MeasuredRuns& runs, WorkerPool& pool) {
  std::vector<size_t> indices;
  std::vector<Suspect> suspects;
  for (const auto& [index, compared] : compared_) {
    const ValuePair& pair = runs.pairing.values[index];
    const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
    const double limit = limits_.contains(index) ? limits_.at(index) : 2 * Floor(pair, difference);
    if (difference.kind != Difference::Kind::kNumeric || difference.error <= limit ||
        pair.target->shape() != pair.golden->shape())
      continue;
    indices.push_back(index);
    suspects.push_back({runs.target.OperatorOf(*pair.target).name, open_target_(*pair.target),
                        open_golden_(*pair.golden), compared.quantized, difference.metrics->target_magnitude});
  }
  const std::vector<bool> rescaled = FindRescaled(suspects, pool);
  for (size_t at = 0; at < indices.size(); ++at) {
    if (!rescaled[at]) continue;
    runs.measurements.outcomes[indices[at]] =
        Unreadable{Format("{}: {} is the golden's but for channel scales that were moved between weights, as AWQ and "
                          "SmoothQuant do; only a run shows "
                          "whether those cancel, so record the quantized model and compare that",
                          runs.target.origin, suspects[at].name)};
  }
}

std::string Conversion::Words(size_t pair) const { return views_.contains(pair) ? views_.at(pair) : ""; }

void Conversion::AddTo(Evidence& evidence) const { evidence.format_limits = limits_; }

std::optional<Description> Conversion::MistakeIn(const Compared& own) const try {
  if (own.target->shape() != own.golden->shape()) return std::nullopt;
  const TensorPtr target = open_target_(*own.target);
  const TensorPtr golden = open_golden_(*own.golden);
  if (IsComplex(target->dtype())) return std::nullopt;
  if (auto found = own.quantized ? DescribeCodes(*own.quantized, *AsCoded(*own.quantized, golden)) : std::nullopt)
    return found;
  if (auto found = DescribeRows(*target, *golden); found || Holds(*target, *golden)) return found;
  size_t tried = 0;
  for (const auto& [index, other] : compared_) {
    if (other.golden->shape() == target->shape() && ++tried <= kMostLookedAt &&
        Holds(*target, *open_golden_(*other.golden)))
      return Description{Pattern::kOther, Format("another weight: it holds the golden's {}", other.golden_name),
                         Symptom::kMisconverted};
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // The fault stands without a name.
}

std::vector<Insight> Conversion::Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                          WorkerPool& pool) const {
  std::vector<Insight> insights(faults.size());
  pool.ForEach(faults.size(), [&](size_t index) {
    const size_t pair = faults[index].pair;
    insights[index].view = Words(pair);
    if (!compared_.contains(pair) || faults[index].cause != Cause::kTensor ||
        descriptions[index].pattern == Pattern::kNonFinite)
      return;
    if (index < kMostDescribed) insights[index].description = MistakeIn(compared_.at(pair));
    if (!insights[index].description && (limits_.contains(pair) || views_.contains(pair)))
      insights[index].description = {descriptions[index].pattern, descriptions[index].particulars,
                                     Symptom::kMisconverted};
  });
  return insights;
}

}  // namespace opdiff::weights
