#include "models/onnx/inspection.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/finding.h"
#include "models/onnx/differences.h"
#include "models/value_range.h"

namespace opdiff {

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

uint64_t Inspection::HiddenValues() const {
  uint64_t count = std::ranges::count_if(target_.values(), [](const auto& named) { return !named.second.IsTensor(); });
  for (const OnnxNode& node : target_.graph().nodes) count += node.inner_nodes;
  return count;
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

void Inspection::AddTo(Evidence& evidence) const {
  evidence.replays.assign(graphs_.runs().pairing.values.size(), std::nullopt);
  for (const auto& [tensor, replayed] : replays_) evidence.replays[graphs_.PairIndex(tensor)] = replayed.replay;
}

std::string Inspection::TensorOf(const Finding& finding) const {
  return std::string(graphs_.runs().target.tensor_names[graphs_.runs().pairing.values[finding.pair].target->id]);
}

void Inspection::Explain(Finding& finding, WorkerPool& pool) const {
  constexpr size_t kMostSaid = 4;
  const std::string tensor = TensorOf(finding);
  if (!graphs_.partners().contains(tensor) || finding.overflows) return;
  const OnnxRegion region = graphs_.RegionOf({tensor});
  const OnnxNode* main = graphs_.MainNodes(region).first;
  if (main == nullptr) return;
  if (main->name != finding.op) finding.seen_at = std::exchange(finding.op, main->name);
  finding.op_type = main->type;
  if (finding.cause == Cause::kTolerance || finding.cause == Cause::kRandomness) return;

  RegionDifferences differences = CompareRegions(graphs_, region, pool);
  // One inside a branch or body is no operator of the run.
  if (const OnnxNode* extra = differences.extra; extra != main && std::ranges::count(region.nodes, extra) > 0) {
    if (finding.seen_at.empty()) finding.seen_at = finding.op;
    finding.op = extra->name;
    finding.op_type = extra->type;
    if (finding.seen_at == finding.op) finding.seen_at.clear();
  }
  if (const auto replayed = replays_.find(tensor); replayed != replays_.end() && replayed->second.bad_grid) {
    const Grid& grid = *target_.GridOfNumbers(tensor);
    const ValueRange range = RangeOf(*graphs_.golden().Numbers(graphs_.partners().at(tensor)));
    differences.weights.push_back(
        Format("scale {} is {:.4g}, which covers {:.4g} to {:.4g}, while the golden's values run from {:.4g} to {:.4g}",
               grid.scale, grid.step, grid.Lowest(), grid.Highest(), range.lowest, range.highest));
  }
  for (const std::vector<std::string>* sentences : {&differences.arguments, &differences.weights, &differences.others})
    finding.differences.insert(finding.differences.end(), sentences->begin(), sentences->end());
  if (const size_t count = finding.differences.size(); count > kMostSaid) {
    finding.differences.resize(kMostSaid - 1);
    finding.differences.push_back(Format("and {} more weights or attributes", count + 1 - kMostSaid));
  }
  if (differences.arguments.empty() && differences.weights.empty()) return;
  finding.cause = differences.arguments.empty() ? Cause::kWeight : Cause::kArgument;
  finding.pattern = Pattern::kParameter;
}

// Blame passes equal elements, but in a graph their shape decides what the next node does with them.
void Inspection::AddWrongShapes(Diagnosis& diagnosis) const {
  const MeasuredRuns& runs = graphs_.runs();
  for (const auto& [tensor, replayed] : replays_) {
    const size_t index = graphs_.PairIndex(tensor);
    const ValuePair& pair = runs.pairing.values[index];
    if (diagnosis.values[index].state != State::kIdentical || SameSqueezed(pair.target->shape(), pair.golden->shape()))
      continue;
    diagnosis.values[index].state = State::kFaulty;
    Finding& finding =
        diagnosis.findings.emplace_back(MakeFinding(runs, runs.pairing.ops[pair.target->op], index, Cause::kShape));
    finding.particulars = Format("has shape {}, against {} in the golden", ShapeText(pair.target->shape()),
                                 ShapeText(pair.golden->shape()));
  }
  std::ranges::stable_sort(diagnosis.findings, {}, &Finding::pair);
}

void Inspection::Explain(Diagnosis& diagnosis, WorkerPool& pool) const {
  AddWrongShapes(diagnosis);
  std::vector<Finding> findings;
  std::map<const OnnxNode*, size_t> blamed;
  for (Finding& finding : diagnosis.findings) {
    Explain(finding, pool);
    // Regions overlap where a tensor has no partner, and then one fault shows in each.
    const std::vector<const OnnxNode*> nodes = graphs_.RegionOf({TensorOf(finding)}).nodes;
    const auto shared = std::ranges::find_if(nodes, [&](const OnnxNode* node) { return blamed.contains(node); });
    if (shared != nodes.end() &&
        (finding.differences.empty() || finding.differences == findings[blamed[*shared]].differences)) {
      findings[blamed[*shared]].places.push_back({finding.run, finding.op, finding.tensor});
      continue;
    }
    for (const OnnxNode* node : nodes) blamed.try_emplace(node, findings.size());
    findings.push_back(std::move(finding));
  }
  diagnosis.findings = std::move(findings);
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
