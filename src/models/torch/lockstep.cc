// The part of Lockstep that steers the passes, and measures what the golden offers in them.

#include "models/torch/lockstep.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/fake_quantizers.h"
#include "diagnose/masks.h"
#include "diagnose/quantization.h"
#include "diagnose/trial.h"
#include "models/numbers.h"
#include "run/operators.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

// The calls of a region may each be right, and yet magnify rounding. Up to this error, that needs no further look.
constexpr double kHarmless = 0.05;
// A wide operator may be this many times as exact as the run's narrowest type, and no more is asked of it.
constexpr double kFinerThanRun = 16;

// A sum that is rounded at each step may be off by so many times more than one rounding.
constexpr double kLongestSum = 10;
constexpr double kLongestLoss = 2;
// One draw ranks the layers, but a budget needs their effects more exactly.
constexpr int kDrawsForBudget = 6;
// With one scale for all rows, a small row loses so many times more to quantization than the whole tensor.
constexpr double kWorstCode = 8;

bool Fails(const Trial& trial) { return ReplayOf(trial, Reference::kGolden).Failed(); }

// Whether it has more error than one rounding makes, so that a probe can show how the target's code rounds.
bool IsTelling(const Trial& trial) {
  return trial.floor > 0 && std::max(trial.error.whole, trial.error.typical_row) > trial.floor;
}

// 8-bit floats hold single tensors, and no code computes in them throughout.
std::optional<DType> ComputedIn(const Value& value) {
  const std::optional<DType> dtype = value.dtype();
  return dtype && !IsExact(*dtype) && SizeOf(*dtype) > 1 ? std::optional(Info(*dtype).part) : std::nullopt;
}

double Roundoff(std::optional<DType> dtype) { return dtype ? UnitRoundoff(*dtype) : 0; }

bool Fits(const Value& value, const Offer& offer) {
  const auto kind = [](DType dtype) { return IsExact(dtype) ? 0 : IsComplex(dtype) ? 2 : 1; };
  return value.dtype() && value.elements() == CountElements(offer.shape) && kind(*value.dtype()) == kind(offer.dtype) &&
         (value.dtype() == DType::kBool) == (offer.dtype == DType::kBool);
}

// Two masks hide the same keys whatever their depths.
TensorPtr EvenlyDeep(const TensorPtr& mask) {
  return Mapped(mask, [](uint64_t, double number) { return number <= kShallowMask ? 2 * kSurelyMask : number; });
}

// Adds the rows that differ by far more than rounding. Returns false, and adds none, if that makes most of them.
// It sets `has_lost_row` if the target's row is of a wholly other size than either choice would make it.
bool MarkMovedRows(const Tensor& target, const Tensor& moved, const Tensor& reference, double floor,
                   std::vector<bool>& rows, bool& has_lost_row) {
  constexpr double kFloors = 8;
  constexpr double kOtherSize = 4;
  const auto norm = [](const std::vector<double>& row) {
    return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
  };
  bool is_lost = false;
  const auto length = static_cast<uint64_t>(reference.shape().back());
  std::vector<bool> marked = rows;
  marked.resize(reference.elements() / length);
  for (uint64_t row = 0; row < marked.size(); ++row) {
    const std::vector<double> own = ReadNumbers<double>(moved, row * length, length);
    const std::vector<double> other = ReadNumbers<double>(reference, row * length, length);
    double errors = 0;
    for (size_t i = 0; i < length; ++i) errors += (own[i] - other[i]) * (own[i] - other[i]);
    if (!(std::sqrt(errors) > kFloors * floor * norm(other))) continue;
    marked[row] = true;
    const double size = norm(ReadNumbers<double>(target, row * length, length));
    is_lost = is_lost || kOtherSize * size < std::min(norm(own), norm(other)) ||
              size > kOtherSize * std::max(norm(own), norm(other));
  }
  if (2 * static_cast<size_t>(std::count(marked.begin(), marked.end(), true)) > marked.size()) return false;
  rows = std::move(marked);
  has_lost_row = has_lost_row || is_lost;
  return true;
}

// NaN and infinity still show there.
TensorPtr WithoutRows(const TensorPtr& tensor, const std::vector<bool>& rows) {
  const uint64_t length = tensor->elements() / rows.size();
  return Mapped(tensor,
                [&rows, length](uint64_t at, double number) { return rows[at / length] ? 0 * number : number; });
}

}  // namespace

Lockstep::Lockstep(MeasuredRuns& runs, LockstepJob job, ModelQuality& quality, WorkerPool& pool)
    : runs_(runs),
      job_(std::move(job)),
      quality_(quality),
      pool_(pool),
      course_(runs.target, job_.unrecorded),
      partners_(runs.target, course_, runs.golden),
      precision_(job_.settings.precision),
      roundoffs_(runs.target.ops.size()),
      doubted_(runs.target.ops.size()),
      met_(runs.target.value_count()) {
  runs.measurements = {.basis = Detail::kElements, .padding = Padding(runs.target)};
  const std::vector<Operator>& ops = runs.target.ops;
  double of_matrices = 0;
  std::optional<double> of_layers;
  for (uint32_t index = 0; index < ops.size(); ++index) {
    const bool is_layer = MatrixOf(ops[index]) != nullptr;
    for (const Value& value : ops[index].values) {
      const double roundoff = Roundoff(ComputedIn(value));
      if (roundoff > Roundoff(precision_)) precision_ = ComputedIn(value);
      if (value.role == Role::kParameter && value.shape().size() > 1) of_matrices = std::max(of_matrices, roundoff);
      if (ops[index].phase != Phase::kForward) continue;
      if (is_layer) of_layers = std::max(of_layers.value_or(0), roundoff);
      for (const uint32_t region : {index, value.role == Role::kParameter ? kNoIndex : ops[index].parent}) {
        if (region != kNoIndex) roundoffs_[region] = std::max(roundoffs_[region], roundoff);
      }
    }
  }
  if (job_.settings.quantized != Quantization::kNone) {
    for (const auto& [op, noise] : FakeQuantizationNoises(target(), pool)) quantizers_[ops[op].parent][op] = noise;
  }
  mixed_ = of_matrices < Roundoff(precision_);
  // Without its calls, a region does not show the types that it computes in, so it gets those of the layers.
  const bool has_calls = std::ranges::count(ops, OpKind::kCall, &Operator::kind) > 0;
  const double least = std::max(Roundoff(job_.settings.precision),
                                of_layers.value_or(Roundoff(precision_)) / (has_calls ? kFinerThanRun : 1));
  for (double& roundoff : roundoffs_) roundoff = std::max(roundoff, least);
}

std::map<std::string, std::string> Lockstep::TargetPaths(const Run& golden) const {
  std::map<std::string, std::string> paths;
  for (const OpPair& op : job_.pair(target(), golden).ops) {
    if (op.Paired() && op.reason < PairReason::kFused && op.target->kind == OpKind::kModule &&
        op.golden->kind == OpKind::kModule)
      paths.emplace(op.golden->path, op.target->path);
  }
  return paths;
}

// A region's own trial stands if its calls could not be tried. If they were, it only tells whether the code may magnify
// rounding that much.
const Trial* Lockstep::TrialToProbe(const Met& met, PassKind kind) const {
  const std::optional<Attempt>& of_region = met.of_region;
  const std::optional<Attempt>& of_calls = met.of_calls;
  if (kind == PassKind::kCalls) return of_calls ? &of_calls->trial : nullptr;
  if (!of_region) return nullptr;
  const Trial& trial = of_region->trial;
  const bool is_large = (trial.floor > 0 ? trial.error.typical_row : trial.error.whole) > kHarmless;
  return !of_calls || (is_large && !Fails(of_calls->trial)) ? &trial : nullptr;
}

std::optional<Pass> Lockstep::Probe(PassKind kind, int probes_so_far) {
  std::optional<Pass> pass;
  // The calls of a region must be replaced as they were when it was measured.
  if (kind == PassKind::kModules) doubted_.assign(doubted_.size(), false);
  for (uint32_t id = 0; id < met_.size(); ++id) {
    const Value& value = course_.ValueOf(id);
    const Trial* trial = met_[id] && value.role != Role::kParameter ? TrialToProbe(*met_[id], kind) : nullptr;
    if (trial == nullptr || !WantsProbe(*trial, probes_so_far)) continue;
    const bool backward = target().OperatorOf(value).phase != Phase::kForward;
    pass = {kind, probes_so_far + 1, backward || (pass && pass->backward)};
    if (met_[id]->region != kNoIndex) doubted_[met_[id]->region] = true;
  }
  return pass;
}

std::optional<Pass> Lockstep::PassAfter(const Pass& last) {
  if (last.kind == PassKind::kFree) return Pass{PassKind::kModules, 0, course_.has_gradients()};
  if (last.kind == PassKind::kCosts) return std::nullopt;
  if (last.kind == PassKind::kModules && last.probe == 0) {
    const std::optional<Pass> probe = Probe(PassKind::kModules, 0);
    for (uint32_t op = 0; op < doubted_.size(); ++op) {
      if (doubted_[op] && partners_.SameCalls(op)) return Pass{PassKind::kCalls, 0, probe->backward};
    }
  }
  if (const auto probe =
          last.kind == PassKind::kCalls ? Probe(PassKind::kCalls, std::max(last.probe, 1)) : std::nullopt)
    return probe;
  if (const auto probe = Probe(PassKind::kModules, last.kind == PassKind::kModules ? last.probe : 0)) return probe;
  // Ranking the layers takes a backward pass, so it is done only where they lose more than 16 bits do.
  bool loses = IsFakeQuantized() ||
               std::ranges::any_of(outputs_, [](const FreeOutput& output) { return output.error > kPoorError; });
  for (uint32_t id = 0; id < met_.size(); ++id) loses = loses || (met_[id] && IsCoded(course_.ValueOf(id)));
  const bool ranks = quality_.costliest.empty() && !outputs_.empty() && (loses || job_.error_budget);
  return ranks ? std::optional(Pass{PassKind::kCosts, 0, true, job_.error_budget ? kDrawsForBudget : 1}) : std::nullopt;
}

std::optional<Pass> Lockstep::NextPass() {
  if (aborted_) return std::nullopt;
  tipped_ = false;
  return pass_ = pass_ ? PassAfter(*pass_) : Pass{};
}

void Lockstep::Abort(const std::string& reason) {
  // A later pass can only explain errors or rank layers, so what is known by then stands.
  const bool is_first = IsFirstPass();
  if (pass_->kind == PassKind::kCosts) return;
  (is_first ? runs_.golden.gaps : runs_.golden.warnings)
      .push_back(
          Format("{}: the golden model failed on the target's tensors ({}), so {}; compare two recordings instead",
                 target().origin, Printable(reason, 300),
                 is_first ? "the rest was not compared" : "its limits may be too tight"));
  aborted_ = is_first;
}

bool Lockstep::FollowsCalls() const {
  const uint32_t module = partners_.Innermost();
  if (module == kNoIndex || course_.CallsOf(module).empty()) return false;
  return IsFirstPass() || (pass_->kind == PassKind::kCalls && partners_.SameCalls(module) && InDoubt(module));
}

void Lockstep::Leave() {
  const uint32_t module = partners_.Leave();
  if (module == kNoIndex) return;
  for (const uint32_t call : course_.CallsOf(module)) Forget(call);
}

void Lockstep::Forget(uint32_t op) {
  for (const Value& value : target().ops[op].values) met_[value.id].reset();
}

// The two sides make the same calls on other tensors, so their code differs after all, and only the whole is judged.
void Lockstep::DropCalls(uint32_t module) {
  partners_.DropCalls(module);
  for (uint32_t op = course_.BeginOf(module); op <= module; ++op) {
    for (const Value& value : target().ops[op].values) {
      std::optional<Met>& met = met_[value.id];
      if (!met || met->region != module || !met->of_calls) continue;
      met->of_calls.reset();
      if (!met->of_region) met.reset();
    }
  }
}

double Lockstep::RoundoffOf(const Value& value) const {
  const bool of_call = target().OperatorOf(value).kind == OpKind::kCall && value.role == Role::kOutput;
  const uint32_t region = of_call ? value.op : partners_.RegionOf(value);
  return (region == kNoIndex ? Roundoff(precision_) : roundoffs_[region]) * SummingFactor(value);
}

// Some kernels keep the sum of a loss, or of a bias's gradient, in its own narrow type. They round at each term.
double Lockstep::SummingFactor(const Value& value) const {
  const bool is_loss = value.elements() == 1 && value.role == Role::kOutput;
  const bool is_of_bias = target().OperatorOf(value).phase == Phase::kParameterGradient && value.shape().size() == 1;
  if (!is_of_bias) return is_loss ? kLongestLoss : 1;
  const Value* summed = FirstTensor(target().ops[partners_.RegionOf(value)], Role::kOutput);
  const double terms =
      summed == nullptr ? 1 : static_cast<double>(summed->elements()) / static_cast<double>(value.elements());
  return std::clamp(std::sqrt(terms) / 3, 1.0, kLongestSum);
}

bool Lockstep::IsFakeQuantized() const {
  return std::ranges::any_of(quantizers_, [&](const auto& entry) { return QuantizingNoise(entry.first) > 0; });
}

// Whether it is a matrix that is further from the golden's than 16 bits would leave it.
bool Lockstep::IsCoded(const Value& value) const {
  const Attempt* attempt = met_[value.id] && value.role == Role::kParameter ? met_[value.id]->Deciding() : nullptr;
  return attempt != nullptr && value.shape().size() > 1 &&
         (Fails(attempt->trial) || (RecordedFormat(value) != Quantization::kNone && attempt->trial.error.whole > 0));
}

// What the target's fake quantizers add to a region, if the golden has none there.
double Lockstep::QuantizingNoise(uint32_t region) const {
  const auto found = quantizers_.find(region);
  if (found == quantizers_.end()) return 0;
  double sum = 0;
  for (const auto& [op, noise] : found->second) sum = std::hypot(sum, partners_.Has(op) ? 0 : noise);
  return sum;
}

// The golden has no optimizer, so it cannot tell what a weight should be after a step.
bool Lockstep::IsGiven(const Value& value) const { return value.role == Role::kParameter && IsTrained(); }

bool Lockstep::Wants(uint32_t id) const {
  const Value& value = course_.ValueOf(id);
  if (pass_->kind == PassKind::kFree) return true;
  if (IsFirstPass()) return !IsGiven(value);
  if (pass_->kind == PassKind::kCosts || value.role == Role::kParameter) return false;
  if (pass_->probe > 0) {
    const Trial* trial = met_[id] ? TrialToProbe(*met_[id], pass_->kind) : nullptr;
    return trial != nullptr && (Fails(*trial) || (pass_->probe == 1 && IsTelling(*trial)));
  }
  const uint32_t region = partners_.RegionOf(value);
  if (target().OperatorOf(value).kind == OpKind::kCall) return partners_.SameCalls(region);
  // The model's cache and its other records of the way were filled by regions further in.
  return met_[id] && region != kNoIndex && InDoubt(region) &&
         (partners_.SameCalls(region) || region == partners_.entry().op);
}

// Only code that knows which tokens are padding can treat their rows in its own way.
bool Lockstep::SeesMask(const Value& value) const {
  const uint32_t region = partners_.RegionOf(value);
  if (region == kNoIndex) return true;
  const Operator& op = target().ops[region];
  return op.Has(Trait::kAttention) || std::ranges::any_of(op.values, [](const Value& given) {
           return given.role == Role::kInput && given.IsTensor() &&
                  (Contains(given.slot, "mask") || LooksLikeMask(given));
         });
}

Metrics Lockstep::MeasureAgainst(const Value& value, const TensorPtr& golden) {
  const Padding none;
  Run offered;
  Value own{.signature = offered.Intern(ValueKind::kTensor, "", Name(golden->dtype()), golden->shape())};
  offered.Add({}, std::span(&own, 1));
  offered.open = [&](const Value&) { return golden; };
  Metrics metrics = MeasurePair(target(), offered, {&value, &own}, SeesMask(value) ? runs_.measurements.padding : none,
                                kForJudge, pool_);
  if (metrics.Identical() || !HoldsFloats(value) || !LooksLikeMask(value) || IsComplex(golden->dtype())) return metrics;
  const Metrics as_masks = Measure(*EvenlyDeep(target().open(value)), *EvenlyDeep(golden), kForJudge, pool_);
  return as_masks.masked > 0 && as_masks.distance <= metrics.distance ? as_masks : metrics;
}

// The tensor goes to a file, so that memory does not grow with the model.
std::function<TensorPtr()> Lockstep::Keep(const Tensor& tensor) {
  constexpr uint64_t kBlockElements = 256 << 10;
  OutputFile file(scratch_.path() / std::to_string(kept_count_++));
  std::string block;
  for (uint64_t first = 0; first < tensor.elements(); first += kBlockElements) {
    const size_t count = std::min(kBlockElements, tensor.elements() - first);
    block.resize(count * SizeOf(tensor.dtype()));
    tensor.Read(first, count, reinterpret_cast<std::byte*>(block.data()));
    file.Write(block);
  }
  file.Commit();
  return [path = file.path(), layout = StridedLayout{tensor.dtype(), tensor.shape()}] {
    return MakeStridedTensor(std::make_shared<File>(path), layout);
  };
}

Lockstep::Attempt Lockstep::Try(const Value& value, const Offer& offer) {
  if (value.elements() == 0) return {Metrics{}};
  if (value.file.empty()) return {};
  try {
    const Metrics metrics = MeasureAgainst(value, offer.tensor);
    const double roundoff = value.role == Role::kParameter ? 0 : RoundoffOf(value);
    Attempt attempt{
        metrics,
        {.error = DeviationOf(metrics, IsExact(offer.dtype)), .floor = TrialFloor(roundoff, value.dtype(), metrics)}};
    if (!metrics.Identical() && value.role != Role::kParameter && metrics.masked == 0) {
      const auto real = [&](const TensorPtr& tensor) {
        return metrics.padded_error > 0 ? runs_.measurements.padding.Without(tensor, value) : tensor;
      };
      double& typical = attempt.trial.error.typical_row;
      typical = std::max(typical, TypicalElementError(*real(target().open(value)), *real(offer.tensor)));
    }
    if (const double noise = QuantizingNoise(partners_.RegionOf(value));
        noise > 0 && value.role != Role::kParameter && !IsScaledBeyond(metrics, noise))
      attempt.trial.noise = {noise, noise, kWorstCode * noise};
    if (offer.lasting) {
      attempt.open = [tensor = offer.tensor] { return tensor; };
    } else if (Fails(attempt.trial) || IsTelling(attempt.trial) || !job_.settings.tolerances.empty()) {
      attempt.open = Keep(*offer.tensor);
    }
    return attempt;
  } catch (const Error& error) {
    return {Unreadable{error.what()}};
  }
}

void Lockstep::AddProbe(const Value& value, const TensorPtr& moved, Attempt& attempt) {
  const bool is_exact = IsExact(moved->dtype());
  const bool padded = std::get<Metrics>(attempt.outcome).padded_error > 0;
  const TensorPtr reference = attempt.open();
  // One tipped row would otherwise raise the limit of all the others.
  const bool has_rows = tipped_ && !is_exact && !IsComplex(moved->dtype()) && value.shape().size() > 1 &&
                        MarkMovedRows(*target().open(value), *moved, *reference, attempt.trial.floor,
                                      attempt.tipped_rows, attempt.has_lost_row);
  const auto judged = [&](TensorPtr tensor) {
    if (padded) tensor = runs_.measurements.padding.Without(tensor, value);
    return attempt.tipped_rows.empty() ? tensor : WithoutRows(tensor, attempt.tipped_rows);
  };
  const auto measure = [&](const TensorPtr& tensor) {
    return Measure(*judged(tensor), *judged(reference), kForJudge, pool_);
  };
  if (has_rows) attempt.trial.error = DeviationOf(measure(target().open(value)), is_exact);
  if (attempt.has_lost_row) attempt.trial.error.worst_row = std::get<Metrics>(attempt.outcome).worst_row_error;
  const Metrics probe = measure(moved);
  if (TakeAsScale(std::get<Metrics>(attempt.outcome), probe, attempt.trial)) return;
  Deviation noise = DeviationOf(probe, is_exact);
  noise.typical_row = std::max(noise.typical_row, TypicalElementError(*judged(moved), *judged(reference)));
  // Terms that cancel magnify the roundings of such a sum as they magnify their own.
  const double factor = std::max(1.0, SummingFactor(value) / 2);
  KeepLarger({factor * noise.whole, factor * noise.typical_row, factor * noise.worst_row}, attempt.trial.noise);
  if (pass_->probe == 1) attempt.own_noise = noise;
}

void Lockstep::MeetResult(const Value& value, const Offer& offer) try {
  // The golden has no optimizer, so it cannot run freely on weights that have been trained.
  if (IsTrained() || IsCached(value) || value.file.empty() || value.elements() == 0 || !Fits(value, offer)) return;
  const Padding& padding = runs_.measurements.padding;
  const auto real = [&](const TensorPtr& tensor) {
    return padding.Fits(value) ? padding.Without(tensor, value) : tensor;
  };
  const OutputQuality output = MeasureResult(target(), value, real(target().open(value)), real(offer.tensor), pool_);
  quality_.Add(output);
  // The terms of one number may cancel to any degree.
  if (!output.exact && value.elements() > 1) outputs_.push_back({value.id, output.error, output.typical_row_error});
} catch (const Error&) {
  // The next pass meets the same file, and reports it.
}

Match Lockstep::Meet(uint32_t id, const Offer& offer) {
  const Value& value = course_.ValueOf(id);
  const Operator& op = target().OperatorOf(value);
  if (pass_->kind == PassKind::kFree) {
    MeetResult(value, offer);
    return Match::kOtherForm;
  }
  std::optional<Met>& met = met_[id];
  const bool fits = Fits(value, offer) && !op.IsUnwritten(value);
  if (IsFirstPass() && IsGiven(value)) gave_weights_ = true;
  if (op.kind == OpKind::kCall && !partners_.SameCalls(op.parent)) return Match::kOtherForm;
  if (IsGiven(value)) return fits && !value.file.empty() ? Match::kFar : Match::kOtherForm;
  if (!Wants(id)) {
    if (!fits || value.file.empty() || (met && met->match == Match::kOtherForm)) return Match::kOtherForm;
    return met && value.role == Role::kParameter ? met->match : Match::kClose;
  }
  if (!met && (fits || op.kind != OpKind::kCall))
    met = {.signature = runs_.golden.Intern(ValueKind::kTensor, "torch.Tensor", Name(offer.dtype), offer.shape),
           .region = partners_.RegionOf(value)};
  if (!fits && op.kind == OpKind::kCall && !op.IsUnwritten(value) && pass_->probe == 0) DropCalls(op.parent);
  if (!fits) return Match::kOtherForm;
  std::optional<Attempt>& attempt = met->In(pass_->kind);
  if (pass_->probe > 0) {
    AddProbe(value, offer.tensor, *attempt);
    return Match::kClose;
  }
  attempt = Try(value, offer);
  const auto* metrics = std::get_if<Metrics>(&attempt->outcome);
  const bool is_same = metrics != nullptr && metrics->Identical() && metrics->padded_error == 0;
  const Match match = metrics == nullptr      ? Match::kOtherForm
                      : is_same               ? Match::kIdentical
                      : Fails(attempt->trial) ? Match::kFar
                                              : Match::kClose;
  if (op.kind == OpKind::kCall && value.role == Role::kInput && match == Match::kFar && !op.IsWeight(value)) {
    DropCalls(op.parent);
    return Match::kOtherForm;
  }
  return met->match = match;
}

Match Lockstep::MeetAgain(uint32_t id, uint32_t earlier, const Offer& offer) {
  const Value& value = course_.ValueOf(id);
  if (pass_->probe > 0 || !Wants(id)) {
    const Match match = Meet(id, offer);
    return match == Match::kOtherForm || value.role == Role::kParameter ? match : Match::kIdentical;
  }
  const Attempt* known = met_[earlier] ? met_[earlier]->Deciding() : nullptr;
  const auto* metrics = known != nullptr ? std::get_if<Metrics>(&known->outcome) : nullptr;
  if (metrics == nullptr || metrics->padded_error > 0) return Meet(id, offer);
  if (value.role == Role::kParameter) return (met_[id] = met_[earlier])->match;
  if (!met_[id]) met_[id] = {.signature = met_[earlier]->signature, .region = partners_.RegionOf(value)};
  met_[id]->In(pass_->kind) = {Metrics{.elements = metrics->elements,
                                       .target_norm = metrics->target_norm,
                                       .golden_norm = metrics->target_norm,
                                       .cosine = 1,
                                       .target_magnitude = metrics->target_magnitude,
                                       .golden_magnitude = metrics->target_magnitude,
                                       .target_nonfinite = metrics->target_nonfinite,
                                       .golden_nonfinite = metrics->target_nonfinite,
                                       .masked = metrics->masked}};
  return met_[id]->match = Match::kIdentical;
}

void Lockstep::MeetScalar(uint32_t id, const Scalar& scalar) {
  Run& golden = runs_.golden;
  met_[id] = {.signature = golden.Intern(scalar.IsNone() ? ValueKind::kNone : ValueKind::kOther, "", "", {}),
              .scalar = scalar.HasText() ? Scalar::Text(golden.Keep(scalar.text()), scalar.type()) : scalar};
}

void Lockstep::MeetLone(uint32_t module, bool is_gradient, std::string_view slot, const Offer& offer) {
  if (!IsFirstPass()) return;
  const uint32_t record = is_gradient ? WeightGradientsOf(module) : module;
  lone_.emplace(record == kNoIndex ? module : record,
                Lone{record == kNoIndex, runs_.golden.Keep(slot),
                     runs_.golden.Intern(ValueKind::kTensor, "torch.Tensor", Name(offer.dtype), offer.shape)});
}

}  // namespace opdiff
