#include "models/onnx/inspection.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "models/numbers.h"
#include "models/onnx/differences.h"

namespace opdiff {

namespace {

// Other kernels round otherwise, so the untouched run has noise of its own, of about the same size.
constexpr double kMargin = 3;
constexpr double kWideSlack = 2e-4;
constexpr double kQuantizedSlack = 0.02;
constexpr double kNarrowRoundings = 10;
constexpr double kTippedShare = 0.02;

}  // namespace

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
