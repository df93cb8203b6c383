// The part of Lockstep that turns what the passes have measured into runs, evidence, and a ranking of the layers.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/quantization.h"
#include "diagnose/trial.h"
#include "models/torch/lockstep.h"
#include "run/operators.h"

namespace opdiff {

// The golden has a record for each of the target's that it has met, with the values that were met.
void Lockstep::MakeGolden() {
  Run& golden = runs_.golden;
  golden.origin = "the golden model";
  golden.detail = Detail::kElements;
  std::vector<Partner> partners(target().ops.size());
  std::vector<const Value*> sources;
  const auto add = [&](Operator op, std::string_view path, std::string_view type, std::vector<Value> values) {
    if (op.kind == OpKind::kModule) {
      const std::string_view suffix = op.name.substr(op.stem.size());
      op = ParseEntryName(golden.Keep(Format("Module.{}{}{}{}", path, path.empty() ? "" : ".", type, suffix)));
    }
    op.parent = op.call_site = kNoIndex;
    golden.Add(op, values);
  };
  for (uint32_t index = 0; index < partners.size(); ++index) {
    const Operator& op = target().ops[index];
    std::vector<Value> values;
    std::vector<Value> gradients;
    for (const Value& value : op.values) {
      const std::optional<Met>& met = met_[value.id];
      if (!met) continue;
      Value& own = values.emplace_back(
          Value{.signature = met->signature, .slot = value.slot, .scalar = met->scalar, .role = value.role});
      sources.push_back(&value);
      const auto* metrics = met->Deciding() != nullptr ? std::get_if<Metrics>(&met->Deciding()->outcome) : nullptr;
      if (metrics == nullptr) continue;
      own.file = value.file;
      own.statistics[kNorm] = Scalar::Float(metrics->golden_norm);
    }
    for (auto [at, end] = lone_.equal_range(index); at != end; ++at) {
      const Lone& lone = at->second;
      (lone.lacks_record ? gradients : values)
          .push_back({.signature = lone.signature, .slot = lone.slot, .role = Role::kOutput});
    }
    const uint32_t forward = course_.ForwardOf(index);
    if (forward == kNoIndex || (values.empty() && !partners_.Has(index))) continue;
    partners[index] = {static_cast<uint32_t>(golden.ops.size()),
                       op.phase == Phase::kForward ? PairReason::kOrder : PairReason::kForward};
    add(op, partners_.GoldenPath(forward), partners_.GoldenType(forward), std::move(values));
    if (!gradients.empty()) {
      add(ParseEntryName(golden.Keep(Format("{}.parameters_grad.0", op.stem))), partners_.GoldenPath(index),
          partners_.GoldenType(index), std::move(gradients));
    }
    sources.resize(golden.value_count());
  }
  golden.open = [this, sources](const Value& value) {
    const Value* source = sources[value.id];
    const Attempt* attempt = source != nullptr ? met_[source->id]->Deciding() : nullptr;
    if (attempt != nullptr && attempt->open) return attempt->open();
    const auto* metrics = attempt != nullptr ? std::get_if<Metrics>(&attempt->outcome) : nullptr;
    if (metrics != nullptr && metrics->Identical()) return target().open(*source);
    Fail("{}: {} was not kept, since it agrees with the target's", runs_.golden.origin, runs_.golden.NameOf(value));
  };
  runs_.pairing = PairValues(target(), golden, partners);
}

void Lockstep::NoteGaps() {
  Run& golden = runs_.golden;
  const auto is_met = [&](const Value& value) { return met_[value.id].has_value(); };
  for (const Entry& entry : course_.entries()) {
    const Operator& last = target().ops[entry.last];
    const auto is_result = [&](const Value& value) { return value.role == Role::kOutput && is_met(value); };
    if (aborted_ || std::ranges::any_of(last.values, is_result)) continue;
    golden.gaps.push_back(
        Format("{}: nothing in the golden model gives the result of {}; check that both are the same "
               "model, or map the names of their modules with --cell-mapping",
               target().origin, last.name));
    return;
  }
  if (!partners_.after_end().empty()) {
    golden.gaps.push_back(Format("{}: ends before the golden model's module {}; dump the whole run of the model",
                                 target().origin, partners_.after_end()));
  }
  if (strays_ && !samples_) {
    golden.gaps.push_back(
        Format("{}: its beams go on with other beams' tokens, as if their cache was not reordered; compare two "
               "recordings to judge the search",
               target().origin));
  }
  if (course_.repeats_backward()) {
    golden.gaps.push_back(
        Format("{}: has several backward passes in a row, which the golden model cannot follow; "
               "compare two recordings to judge its gradients",
               target().origin));
  }
  const auto is_compared = [&](const Operator& op) {
    return op.phase != Phase::kForward && std::ranges::any_of(op.values, is_met);
  };
  if (without_gradient_ != kNoIndex) {
    golden.gaps.push_back(
        Format("{}: the gradients of {} could not be compared, as it lacks those of the model's results; "
               "compare two recordings",
               target().origin, target().ops[without_gradient_].stem));
  } else if (!aborted_ && course_.has_gradients() && std::ranges::none_of(target().ops, is_compared)) {
    golden.gaps.push_back(
        Format("{}: none of its gradients could be compared, as it lacks those of the model's results; "
               "record the whole model, or compare two recordings",
               target().origin));
  }
  if (gave_weights_) {
    golden.warnings.emplace_back(
        "the golden model has no optimizer, so it runs on the target's weights after the first "
        "backward pass; to judge the optimizer too, compare two recordings");
  }
}

// Layers lose independently, so their effects add as squares.
void Lockstep::RankCosts() {
  if (!quality_.costliest.empty()) return;
  std::map<std::string_view, LayerCost> by_layer;
  const auto cost_of = [&](const Value& output) -> LayerCost& {
    const Value* matrix = MatrixOf(target().OperatorOf(output));
    const Quantization format = matrix != nullptr ? RecordedFormat(*matrix) : Quantization::kNone;
    const bool is_coded = (matrix != nullptr && IsCoded(*matrix)) || QuantizingNoise(output.op) > 0;
    const std::string_view precision = format != Quantization::kNone ? Name(format)
                                       : is_coded                    ? "quantized form"
                                                                     : output.DTypeName();
    const std::string_view path = partners_.GoldenPath(output.op);
    return by_layer.try_emplace(path, LayerCost{std::string(path), std::string(precision)}).first->second;
  };
  for (const auto& [id, own_error, output_error] : costs_) {
    LayerCost& cost = cost_of(course_.ValueOf(id));
    cost.error = std::max(cost.error, own_error);
    cost.output_error = std::hypot(cost.output_error.value_or(0), output_error);
  }
  for (const Operator& op : target().ops) {
    const Value* output = FirstTensor(op, Role::kOutput);
    if (!costs_.empty() || output == nullptr || MatrixOf(op) == nullptr || !met_[output->id] ||
        !met_[output->id]->of_region)
      continue;
    const double error = met_[output->id]->of_region->trial.error.whole;
    if (error > 0 && SizeOf(output->dtype().value_or(DType::kFloat32)) < sizeof(float))
      cost_of(*output).error = std::max(cost_of(*output).error, error);
  }
  std::vector<LayerCost> costs;
  for (const auto& [path, cost] : by_layer) {
    if (cost.error > 0) costs.push_back(cost);
  }
  const auto largest = std::ranges::max_element(quality_.outputs, {}, &OutputQuality::elements);
  quality_.Rank(std::move(costs), other_cost_, largest == quality_.outputs.end() ? 0 : largest->error,
                job_.error_budget);
}

void Lockstep::Finish() {
  MakeGolden();
  std::vector<Outcome>& outcomes = runs_.measurements.outcomes;
  outcomes.resize(runs_.pairing.values.size());
  for (uint32_t id = 0; id < met_.size(); ++id) {
    if (met_[id] && met_[id]->Deciding() != nullptr)
      outcomes[runs_.pairing.IndexOf(course_.ValueOf(id))] = met_[id]->Deciding()->outcome;
  }
  NoteGaps();
  RankCosts();
}

// A limit must allow for code that rounds more than the golden's. But where like modules show that the target's rounds
// no more, one that stands out from them is at fault. The result is by value.
std::vector<bool> Lockstep::RoundsAsGolden() const {
  constexpr size_t kFewestSiblings = 4;
  constexpr double kAlike = 1.25;
  constexpr uint64_t kFewestElements = 1024;
  std::map<std::tuple<std::string_view, std::string_view, Role>, std::vector<uint32_t>> by_place;
  for (uint32_t id = 0; id < met_.size(); ++id) {
    const Value& value = course_.ValueOf(id);
    const std::optional<Met>& met = met_[id];
    if (!met || met->of_calls || !met->of_region || !(met->of_region->trial.error.whole > 0) ||
        met->region == kNoIndex || value.elements() < kFewestElements ||
        target().OperatorOf(value).phase != Phase::kForward || QuantizingNoise(met->region) > 0)
      continue;
    by_place[{target().ops[met->region].type, target().OperatorOf(value).type, value.role}].push_back(id);
  }
  std::vector<bool> alike(met_.size());
  for (const auto& [place, ids] : by_place) {
    std::vector<double> ratios;
    for (const uint32_t id : ids) {
      const Attempt& attempt = *met_[id]->of_region;
      ratios.push_back(attempt.trial.error.whole /
                       (attempt.own_noise ? attempt.own_noise->whole : attempt.trial.floor));
    }
    for (const uint32_t id : ids) alike[id] = ids.size() >= kFewestSiblings && Median(ratios) <= kAlike;
  }
  return alike;
}

void Lockstep::AddTo(Evidence& evidence) const {
  evidence.in_lockstep = true;
  evidence.quantized_regions = IsFakeQuantized();
  evidence.replays.resize(runs_.pairing.values.size());
  const std::vector<bool> as_golden = RoundsAsGolden();
  const auto pair_of = [&](uint32_t id) { return static_cast<uint32_t>(runs_.pairing.IndexOf(course_.ValueOf(id))); };
  for (const auto& [id, module] : makers_) {
    if (IsCached(course_.ValueOf(id))) evidence.makers[pair_of(id)] = module;
  }
  const auto worst = std::ranges::max_element(outputs_, {}, &FreeOutput::error);
  const auto note = [&](uint32_t id, double error, bool explained) {
    if (worst != outputs_.end())
      evidence.magnified.push_back(
          {pair_of(id), pair_of(worst->id), error, worst->error, worst->typical_row_error, explained});
  };
  for (uint32_t id = 0; id < met_.size(); ++id) {
    const Value& value = course_.ValueOf(id);
    const Attempt* attempt = met_[id] && value.role != Role::kParameter ? met_[id]->Deciding() : nullptr;
    if (attempt == nullptr || !(attempt->trial.error.whole > 0 || met_[id]->of_region)) continue;
    if (attempt->trial.error.whole > 0) {
      Replay& replay = evidence.replays[pair_of(id)].emplace(ReplayOf(attempt->trial, Reference::kGolden));
      if (!replay.Failed() && as_golden[id] && attempt->own_noise) Tighten(attempt->trial, *attempt->own_noise, replay);
    }
    const std::optional<Attempt>& of_region = met_[id]->of_region;
    if (!of_region || target().OperatorOf(value).phase != Phase::kForward || !(of_region->trial.error.whole > 0))
      continue;
    const Trial& trial = of_region->trial;
    const bool is_probed = TrialToProbe(*met_[id], PassKind::kModules) != nullptr;
    note(id, trial.floor > 0 ? std::min(trial.error.whole, trial.error.typical_row) : trial.error.whole,
         !is_probed || !ReplayOf(trial, Reference::kGolden).Failed());
  }
  // A quantized layer loses little when it is given its own weights, so what it costs stands for its error.
  if (const auto most = std::ranges::max_element(costs_, {}, &Cost::output_error); most != costs_.end())
    note(most->id, most->own_error, true);
}

}  // namespace opdiff
