#include "models/onnx/replay.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "diagnose/difference.h"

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

}  // namespace

Replays ReplayRegions(PairedGraphs& graphs, const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool) {
  constexpr int kMostRounds = 16;
  std::map<std::pair<std::vector<std::string>, std::vector<std::string>>, RegionRuns> tried;
  for (int round = 1;; ++round) {
    const std::vector<OnnxRegion> regions = RegionsToTry(graphs);
    RegionRuns trials;
    for (const OnnxRegion& region : regions) {
      const auto [found, is_new] = tried.try_emplace({region.inputs, region.outputs});
      if (is_new) found->second = TryRegion(graphs, region, settings, runtime, pool);
      trials.insert(found->second.begin(), found->second.end());
    }
    Replays replays = JudgeTrials(trials);
    const std::vector<std::string> other_forms = OtherForms(graphs, regions, replays);
    if (other_forms.empty() || round == kMostRounds) return replays;
    graphs.Unpair(other_forms, pool);
  }
}

}  // namespace opdiff
