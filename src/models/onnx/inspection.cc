#include "models/onnx/inspection.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "models/numbers.h"
#include "models/onnx/differences.h"

namespace opdiff {
namespace {

// How many times its predicted noise a region may have.
constexpr double kFloatMargin = 4;
constexpr double kLoneMargin = 2.2;  // Quantized, without enough siblings to learn from.
constexpr double kSiblingMargin = 1.6;
constexpr double kMostMargin = 3;
constexpr double kElementMargin = 8;
constexpr size_t kFewestSiblings = 5;

// Calibration never sees quite the inputs that we use, so grids may be somewhat too narrow or too wide.
constexpr double kUsualClipping = 0.15;
constexpr double kUsualCoarseness = 10;
constexpr double kHarmlessNoise = 0.05;
constexpr uint64_t kFewestForRange = 256;

double Quantile(std::vector<double> numbers, double share) {
  if (numbers.empty()) return 0;
  std::ranges::sort(numbers);
  return numbers[static_cast<size_t>(share * static_cast<double>(numbers.size() - 1))];
}

double Predicted(const RegionRun& trial) { return std::hypot(trial.noise, trial.grid_noise); }

// What is usual in one model.
class Siblings {
 public:
  explicit Siblings(const RegionRuns& trials) {
    std::vector<double> clipped;
    std::vector<double> coarseness;
    for (const auto& [tensor, trial] : trials) {
      if (!trial.quantized || trial.discrete || !std::isfinite(trial.error)) continue;
      if (Predicted(trial) > 0) ratios_[{trial.kind, trial.precision}].push_back(trial.error / Predicted(trial));
      if (trial.grid_noise > 0) clipped.push_back(trial.clipped);
      if (trial.coarseness > 0) coarseness.push_back(trial.coarseness);
    }
    most_clipped_ = std::max(kUsualClipping, 4 * Quantile(clipped, 0.75));
    most_coarseness_ = kUsualCoarseness * std::max(1.0, Quantile(coarseness, 0.5));
  }

  double Margin(const RegionRun& trial) const {
    const auto siblings = ratios_.find({trial.kind, trial.precision});
    const bool enough = siblings != ratios_.end() && siblings->second.size() >= kFewestSiblings;
    const double margin =
        enough ? std::clamp(kSiblingMargin * Quantile(siblings->second, 0.5), kSiblingMargin, kMostMargin)
               : kLoneMargin;
    return margin + 4 / std::sqrt(static_cast<double>(std::max<uint64_t>(trial.elements, 1)));
  }

  bool ClipsTooMuch(const RegionRun& trial) const { return !trial.of_model_input && trial.clipped > most_clipped_; }

  bool IsTooCoarse(const RegionRun& trial) const {
    return !trial.of_model_input && trial.elements >= kFewestForRange && trial.coarseness > most_coarseness_ &&
           trial.grid_noise > kHarmlessNoise;
  }

 private:
  std::map<std::pair<std::string, std::string>, std::vector<double>> ratios_;
  double most_clipped_ = 0;
  double most_coarseness_ = 0;
};

Replayed Judge(const RegionRun& trial, const Siblings& siblings) {
  Replayed replayed{trial, {.error = trial.error, .worst = trial.worst, .verified = true, .on_golden_inputs = true}};
  Replay& replay = replayed.replay;
  replay.limit = trial.floor + kFloatMargin * trial.noise;
  replay.worst_limit = kFloatMargin * trial.floor + kElementMargin * trial.worst_noise + trial.grid_worst;
  if (!trial.quantized || trial.discrete) return replayed;

  // A grid explains the noise that it makes only if it suits the values.
  const bool clips = siblings.ClipsTooMuch(trial);
  const bool coarse = siblings.IsTooCoarse(trial);
  const double noise = coarse ? trial.grid_noise / trial.coarseness : Predicted(trial);
  replay.limit = trial.floor + siblings.Margin(trial) * noise + (clips ? 0 : trial.clipped) + 3 * trial.clipped_before;
  if (trial.clipped + trial.clipped_before > 0) replay.worst_limit = std::numeric_limits<double>::infinity();
  replayed.bad_grid = clips || coarse;
  return replayed;
}

// Sets the limits. Quantized regions are also measured against their siblings.
Replays JudgeTrials(const RegionRuns& trials) {
  const Siblings siblings(trials);
  Replays replays;
  for (const auto& [tensor, trial] : trials) replays[tensor] = Judge(trial, siblings);
  return replays;
}

// If a region does far better on the target's own inputs than on the golden's, those that differ are not wrong, but in
// another form: scaled for the sake of quantization, or in another layout.
std::vector<std::string> OtherForms(const PairedGraphs& graphs, const std::vector<OnnxRegion>& regions,
                                    const Replays& replays) {
  constexpr double kFarBetter = 4;
  std::set<std::string> tensors;
  for (const OnnxRegion& region : regions) {
    for (const std::string& output : region.outputs) {
      const auto replayed = replays.find(output);
      const double built_up = kFarBetter * graphs.ErrorOf(output);
      if (replayed != replays.end() && !(replayed->second.replay.Failed() && replayed->second.replay.error > built_up))
        continue;
      for (const std::string& input : region.inputs) {
        if (graphs.partners().contains(input) && !graphs.IsCertain(input) && graphs.ErrorOf(input) > built_up)
          tensors.insert(input);
      }
    }
  }
  return {tensors.begin(), tensors.end()};
}

// One for each node with a paired output, unless it and its inputs are as near as float32 can be.
std::vector<OnnxRegion> RegionsToTry(const PairedGraphs& graphs) {
  const auto differs = [&](const std::string& tensor) {
    if (!graphs.partners().contains(tensor)) return false;
    const DType dtype = graphs.target().Numbers(tensor)->dtype();
    return graphs.ErrorOf(tensor) > std::min(Floor(dtype), Floor(DType::kFloat32));
  };
  std::vector<OnnxRegion> regions;
  for (const OnnxNode& node : graphs.target().graph().nodes) {
    const std::vector<std::string> outputs = graphs.PairedOutputs(node);
    if (outputs.empty()) continue;
    OnnxRegion region = graphs.RegionOf(outputs);
    const bool holds_floats = !IsExact(graphs.target().Numbers(outputs[0])->dtype());
    if (std::ranges::any_of(outputs, differs) || (holds_floats && std::ranges::any_of(region.inputs, differs)))
      regions.push_back(std::move(region));
  }
  return regions;
}

// Other kernels round otherwise, so the untouched run has noise of its own, of about the same size.
constexpr double kMargin = 3;
constexpr double kWideSlack = 2e-4;
constexpr double kQuantizedSlack = 0.02;
constexpr double kNarrowRoundings = 10;
constexpr double kTippedShare = 0.02;

}  // namespace

Replays ReplayRegions(PairedGraphs& graphs, const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool) {
  constexpr int kMostRounds = 16;
  std::map<std::pair<std::vector<std::string>, std::vector<std::string>>, RegionRuns> tried;
  for (int round = 1;; ++round) {
    const std::vector<OnnxRegion> regions = RegionsToTry(graphs);
    std::vector<const OnnxRegion*> untried;
    for (const OnnxRegion& region : regions) {
      if (!tried.contains({region.inputs, region.outputs})) untried.push_back(&region);
    }
    std::vector<RegionRuns> runs = TryRegions(graphs, untried, settings, runtime, pool);
    for (size_t i = 0; i < untried.size(); ++i) tried[{untried[i]->inputs, untried[i]->outputs}] = std::move(runs[i]);
    RegionRuns trials;
    for (const OnnxRegion& region : regions) {
      const RegionRuns& own = tried.at({region.inputs, region.outputs});
      trials.insert(own.begin(), own.end());
    }
    Replays replays = JudgeTrials(trials);
    const std::vector<std::string> other_forms = OtherForms(graphs, regions, replays);
    if (other_forms.empty() || round == kMostRounds) return replays;
    graphs.Unpair(other_forms, pool);
  }
}

Inspection::Inspection(Recording target, const Recording& golden, const NamePairs& certain, const Settings& settings,
                       OnnxRuntime& runtime, WorkerPool& pool)
    : target_(std::move(target)),
      graphs_(target_, golden, certain, pool),
      replays_(ReplayRegions(graphs_, settings, runtime, pool)) {}

bool Inspection::quantized() const {
  return std::ranges::any_of(replays_, [](const auto& named) { return named.second.trial.quantized; });
}

std::optional<std::string> Inspection::FirstFailure() const {
  for (const OnnxNode& node : target_.graph().nodes) {
    for (const std::string& output : node.outputs) {
      const auto replayed = replays_.find(output);
      if (replayed != replays_.end() && replayed->second.replay.Failed())
        return graphs_.MainNodes(graphs_.RegionOf({output})).first->name;
    }
  }
  return std::nullopt;
}

double Inspection::PairedShare() const {
  const auto holds_floats = [](const StoredValue& value) { return value.IsTensor() && IsFloat(*value.type.dtype()); };
  const Recording& golden = graphs_.golden();
  std::set<std::string> paired;
  for (const auto& [own, other] : graphs_.partners()) {
    if (holds_floats(golden.Stored(other))) paired.insert(other);
  }
  const auto all =
      std::ranges::count_if(golden.values(), [&](const auto& named) { return holds_floats(named.second); });
  return all == 0 ? 1 : static_cast<double>(paired.size()) / static_cast<double>(all);
}

std::vector<std::string> Inspection::HiddenNotes() const {
  std::vector<std::string> owners;
  uint64_t inner = 0;
  for (const OnnxNode& node : target_.graph().nodes) {
    if (node.inner_nodes > 0) owners.push_back(node.name);
    inner += node.inner_nodes;
  }
  std::vector<std::string> others;
  for (const auto& [name, value] : target_.values()) {
    if (!value.IsTensor()) others.push_back(Format("{} ({})", name, value.other));
  }
  std::vector<std::string> notes;
  if (inner > 0) {
    notes.push_back(
        Format("{} inside {} could not be compared one by one; each of those is judged as a whole, on the "
               "branches that these inputs take",
               Counted(inner, "node"), Listed(owners)));
  }
  if (!others.empty()) notes.push_back(Format("only tensors of numbers are compared, and so not {}", Listed(others)));
  return notes;
}

const std::vector<UntouchedOutput>& Inspection::MeasureUntouched(const StoredValues& untouched, Optimization level,
                                                                 WorkerPool& pool) {
  level_ = level;
  const double slack = std::max(quantized() ? kQuantizedSlack : kWideSlack,
                                kNarrowRoundings * Floor(NarrowestFloat(graphs_.runs().pairing)));
  untouched_.clear();
  for (const OnnxPort& output : graphs_.target().graph().outputs) {
    const auto partner = graphs_.partners().find(output.name);
    if (partner == graphs_.partners().end() || !untouched.at(output.name).IsTensor()) continue;
    const TensorPtr real = graphs_.target().Numbers(output.name, untouched.at(output.name));
    const TensorPtr exposed = graphs_.target().Numbers(output.name);
    const TensorPtr golden = graphs_.golden().Numbers(partner->second);
    UntouchedOutput one{output.name, MeasureOutput(output.name, real, golden, pool),
                        MeasureOutput(output.name, exposed, golden, pool),
                        UntouchedOutput::Error(MeasureOutput(output.name, real, exposed, pool))};
    one.limit = kMargin * UntouchedOutput::Error(one.inspected) + (one.untouched.exact ? kTippedShare : slack);
    untouched_.push_back(std::move(one));
  }
  return untouched_;
}

std::optional<std::string> Inspection::WatchingNote() const {
  const auto widest = std::ranges::max_element(untouched_, {}, &UntouchedOutput::distance);
  if (widest == untouched_.end() || widest->distance <= kWideSlack) return std::nullopt;
  return Format(
      "Watching its nodes moves the target's output {} by {:.2g}%; the errors of the outputs are those of the "
      "untouched model.",
      widest->tensor, 100 * widest->distance);
}

void Inspection::AddTo(Evidence& evidence) const {
  evidence.replays.assign(graphs_.runs().pairing.values.size(), std::nullopt);
  for (const auto& [tensor, replayed] : replays_) evidence.replays[graphs_.PairIndex(tensor)] = replayed.replay;
  for (const UntouchedOutput& output : untouched_) {
    if (output.Unexplained())
      evidence.untouched.push_back({static_cast<uint32_t>(graphs_.PairIndex(output.tensor)),
                                    UntouchedOutput::Error(output.untouched), output.limit});
  }
  evidence.hidden_values =
      std::ranges::count_if(target_.values(), [](const auto& named) { return !named.second.IsTensor(); });
  for (const OnnxNode& node : target_.graph().nodes) evidence.hidden_values += node.inner_nodes;
  evidence.quantized_regions = quantized();
}

std::string Inspection::TensorOf(size_t pair) const {
  return std::string(graphs_.runs().target.tensor_names[graphs_.runs().pairing.values[pair].target->id]);
}

Insight Inspection::Describe(const Fault& fault, const Description& description, WorkerPool& pool) const {
  constexpr size_t kMostSaid = 4;
  if (fault.symptom == Symptom::kOnlyUntouched) {
    return {Description{
        .particulars = Format(
            "it is wrong only when the model runs untouched, at optimization level {}, and not while its nodes are "
            "watched; suspect the runtime's optimizer or its reuse of memory, and try each --optimization level",
            Name(level_))}};
  }
  const std::string tensor = TensorOf(fault.pair);
  if (!graphs_.partners().contains(tensor) || fault.symptom == Symptom::kOverflow) return {};
  const OnnxRegion region = graphs_.RegionOf({tensor});
  const OnnxNode* node = graphs_.MainNodes(region).first;
  if (node == nullptr) return {};
  if (fault.cause == Cause::kTolerance || fault.cause == Cause::kRandomness)
    return {.op = node->name, .op_type = node->type};

  RegionDifferences differences = CompareRegions(graphs_, region, pool);
  // One inside a branch or body is no operator of the run.
  if (std::ranges::count(region.nodes, differences.extra) > 0) node = differences.extra;
  if (const auto replayed = replays_.find(tensor); replayed != replays_.end() && replayed->second.bad_grid) {
    const Grid& grid = *target_.GridOfNumbers(tensor);
    const ValueRange range = RangeOf(*graphs_.golden().Numbers(graphs_.partners().at(tensor)));
    differences.weights.push_back(
        Format("scale {} is {:.4g}, which covers {:.4g} to {:.4g}, while the golden's values run from {:.4g} to {:.4g}",
               grid.scale, grid.step, grid.Lowest(), grid.Highest(), range.lowest, range.highest));
  }
  Insight insight{.op = node->name, .op_type = node->type};
  for (const std::vector<std::string>* sentences : {&differences.arguments, &differences.weights, &differences.others})
    insight.differences.insert(insight.differences.end(), sentences->begin(), sentences->end());
  if (const size_t count = insight.differences.size(); count > kMostSaid) {
    insight.differences.resize(kMostSaid - 1);
    insight.differences.push_back(Format("and {} more weights or attributes", count + 1 - kMostSaid));
  }
  if (differences.arguments.empty() && differences.weights.empty()) return insight;
  insight.cause = differences.arguments.empty() ? Cause::kWeight : Cause::kArgument;
  insight.description = {Pattern::kParameter, description.particulars, description.symptom};
  return insight;
}

std::vector<Insight> Inspection::Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                          WorkerPool& pool) const {
  std::vector<Insight> insights;
  std::map<const OnnxNode*, size_t> blamed;
  for (const Fault& fault : faults) {
    Insight insight = Describe(fault, descriptions[insights.size()], pool);
    // Regions overlap where a tensor has no partner, and then one fault shows in each.
    const std::vector<const OnnxNode*> nodes = graphs_.RegionOf({TensorOf(fault.pair)}).nodes;
    const auto shared = std::ranges::find_if(nodes, [&](const OnnxNode* node) { return blamed.contains(node); });
    if (shared != nodes.end() &&
        (insight.differences.empty() || insight.differences == insights[blamed[*shared]].differences)) {
      insight.repeats = blamed[*shared];
    } else {
      for (const OnnxNode* node : nodes) blamed.try_emplace(node, insights.size());
    }
    insights.push_back(std::move(insight));
  }
  return insights;
}

void Inspection::AddCosts(ModelQuality& quality) const {
  for (const auto& [tensor, replayed] : replays_) {
    const RegionRun& trial = replayed.trial;
    if (trial.precision.empty() || trial.discrete || trial.error == 0 || !std::isfinite(trial.error)) continue;
    const auto [own, other] = graphs_.MainNodes(graphs_.RegionOf({tensor}));
    // The golden's name is the one that a quantizer's list of nodes to leave out wants.
    if (other != nullptr || trial.of_model_input)
      quality.Add(
          LayerCost{other != nullptr ? other->name : graphs_.partners().at(tensor), trial.precision, trial.error});
  }
}

}  // namespace opdiff
