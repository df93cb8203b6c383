#include "models/onnx/trial.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "base/hash.h"
#include "diagnose/difference.h"
#include "models/numbers.h"
#include "models/onnx/batch.h"

namespace opdiff {
namespace {

class DitheredSource final : public ByteSource {
 public:
  DitheredSource(ByteRange codes, int bits, double one_in, uint64_t seed)
      : codes_(std::move(codes)), bits_(bits), below_(2 / one_in - 1), seed_(seed) {}

  const std::string& name() const override { return codes_.source->name(); }
  uint64_t size_bytes() const override { return codes_.size_bytes; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    codes_.source->Read(codes_.offset_bytes + offset, count, out);
    auto* bytes = static_cast<uint8_t*>(out);
    for (uint64_t bit = (offset * 8 + bits_ - 1) / bits_ * bits_; bit < (offset + count) * 8; bit += bits_)
      bytes[bit / 8 - offset] ^= static_cast<uint8_t>((Noise(seed_, bit) < below_ ? 1 : 0) << (bit % 8));
  }

  ByteRange codes_;
  int bits_;
  double below_;
  uint64_t seed_;
};

// Packed codes of which one in `one_in` is off by one. With 12, that is as much noise as rounding to them made.
ByteRange Dithered(const ByteRange& codes, int bits, double one_in, uint64_t seed) {
  return WholeOf(std::make_shared<DitheredSource>(codes, bits, one_in, seed));
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// In roundings. Wide types sum in their own precision, and their kernels approximate exp, erf and tanh.
constexpr double kWideFloor = 170;
constexpr double kNarrowFloor = 2;
// A disturbance must be well above the rounding that it stands for, to be sure to tip every close call.
constexpr double kDiscreteGain = 8;
constexpr int kMostProbes = 4;
// Noise of this many floors is more than a well-conditioned region makes.
constexpr double kTouchy = 4;

// The number formats that a region computes in.
struct Formats {
  DType narrowest = DType::kFloat64;
  std::vector<CodedWeight> weights;
  bool rounds_inside = false;  // It quantizes something that is neither an input nor an output.
  int bits = 0;                // Its narrowest codes have so many bits; 0 if it has none.

  void Note(std::optional<DType> dtype) {
    if (dtype && UnitRoundoff(*dtype) > UnitRoundoff(narrowest)) narrowest = Info(*dtype).part;
  }
  void NoteCodes(int code_bits) { bits = bits == 0 ? code_bits : std::min(bits, code_bits); }
  bool Narrow() const { return SizeOf(narrowest) < sizeof(float); }
};

// The trial of one region. It asks for one run after another, so that the runs of many regions can be made together.
class RegionRunner {
 public:
  RegionRunner(const PairedGraphs& graphs, const OnnxRegion& region, const Settings& settings, OnnxRuntime& runtime,
               WorkerPool& pool)
      : graphs_(graphs), target_(graphs.target()), region_(region), runtime_(runtime), pool_(pool) {
    formats_.Note(settings.precision);
    FindFormats();
    if (settings.quantized == Quantization::kNone) formats_ = {.narrowest = formats_.narrowest};
    declined_ = !std::ranges::all_of(region_.inputs, [&](const std::string& input) { return CanFeed(input); });
    const auto fed_already = [&](const std::string& input) {
      return !graphs_.partners().contains(input) || graphs_.ErrorOf(input) == 0;
    };
    if (!declined_ && std::ranges::all_of(region_.inputs, fed_already)) TakeResults(target_.values());
  }

  // Probe 0 is undisturbed.
  bool Wants(int probe) const {
    return !declined_ && (probe == 0 ? trials_.empty() : std::ranges::any_of(trials_, InDoubt));
  }

  RegionJob Job(int probe) {
    RegionJob job{&region_};
    for (const std::string& input : region_.inputs) AddInput(input, probe, job);
    for (const CodedWeight& weight : probe > 0 ? formats_.weights : std::vector<CodedWeight>()) {
      // A small weight gets more noise than it has, rather than too few codes to go by.
      const double one_in = std::clamp(static_cast<double>(weight.codes->elements()) / 24, 1.0, 12.0);
      job.replaced[weight.codes->name] = Dithered(StoredBytes(*weight.codes), weight.bits, one_in, probe);
    }
    return job;
  }

  void Take(int probe, const std::optional<StoredValues>& outputs) {
    declined_ = !outputs;
    if (outputs) probe == 0 ? TakeResults(*outputs) : TakeMoved(*outputs);
  }

  RegionRuns Finish() && {
    const auto touchy = [](const auto& named) {
      return !named.second.quantized && !named.second.discrete && named.second.noise > kTouchy * named.second.floor;
    };
    if (declined_ || (std::ranges::any_of(trials_, touchy) && RejectionOf([&] { CapByGolden(trials_); }))) return {};
    return std::move(trials_);
  }

 private:
  static bool InDoubt(const std::pair<const std::string, RegionRun>& named) {
    const RegionRun& trial = named.second;
    const double explained = trial.floor + 1.25 * std::hypot(trial.noise, trial.grid_noise);
    return std::isfinite(trial.error) &&
           (trial.error > explained || trial.worst > 2 * trial.floor + 4 * trial.worst_noise + trial.grid_worst);
  }

  void TakeResults(const StoredValues& outputs) {
    for (const std::string& output : region_.outputs) {
      results_[output] = target_.Numbers(output, outputs.at(output));
      trials_[output] = Begin(output, results_[output]);
    }
  }

  void TakeMoved(const StoredValues& moved) {
    for (auto& [output, trial] : trials_) {
      const auto [error, worst] = Apart(output, target_.Numbers(output, moved.at(output)), results_.at(output));
      if (std::isfinite(error)) trial.noise = std::max(trial.noise, error);
      if (std::isfinite(error)) trial.worst_noise = std::max(trial.worst_noise, worst);
    }
  }

  void FindFormats() {
    const auto note = [&](const std::string& tensor) {
      const auto stored = target_.values().find(tensor);
      if (stored == target_.values().end()) return;
      formats_.Note(stored->second.type.dtype());
      if (target_.GridOfCodes(tensor) != nullptr) formats_.NoteCodes(stored->second.type.bits());
      const auto partner = graphs_.partners().find(tensor);
      if (partner != graphs_.partners().end()) formats_.Note(graphs_.golden().Stored(partner->second).type.dtype());
    };
    std::ranges::for_each(region_.inputs, note);
    for (const OnnxWeight* weight : region_.weights) formats_.Note(weight->type.dtype());
    for (const auto& [graph, node] : WithInnerNodes(target_.graph(), region_.nodes)) {
      std::ranges::for_each(node->outputs, note);
      if (node->type == "Cast") formats_.Note(OnnxType{static_cast<int32_t>(node->Integer("to", 0))}.dtype());
      for (const std::string& input : node->inputs) {
        if (const OnnxWeight* weight = graph->Weight(input)) formats_.Note(weight->type.dtype());
      }
      formats_.rounds_inside = formats_.rounds_inside || QuantizesOnTheFly(*node) || QuantizesInside(*node);
    }
    formats_.weights = CodedWeights(target_.graph(), region_.nodes);
    for (const CodedWeight& weight : formats_.weights) formats_.NoteCodes(weight.bits);
    if (formats_.rounds_inside) formats_.NoteCodes(8);
  }

  bool QuantizesInside(const OnnxNode& node) const {
    if (node.type != "QuantizeLinear" && node.type != "QGemm" && !node.type.starts_with("QLinear")) return false;
    const Grid* grid = target_.GridOfCodes(node.outputs[0]);
    return grid == nullptr || std::ranges::none_of(region_.outputs, [&](const std::string& output) {
             return target_.GridOfNumbers(output) != nullptr && target_.GridOfNumbers(output)->scale == grid->scale;
           });
  }

  TensorPtr Golden(const std::string& tensor) const { return graphs_.golden().Numbers(graphs_.partners().at(tensor)); }

  const ValueRange& GoldenRange(const std::string& tensor) {
    const auto [found, is_new] = ranges_.try_emplace(tensor);
    if (is_new) found->second = RangeOf(*Golden(tensor));
    return found->second;
  }

  bool CanFeed(const std::string& input) {
    if (!graphs_.partners().contains(input)) return true;  // An input that the golden lacks keeps its own value.
    const TensorPtr own = target_.Numbers(input);
    const TensorPtr golden = Golden(input);
    if (!SameSqueezed(own->shape(), golden->shape()) || IsComplex(own->dtype()) != IsComplex(golden->dtype()))
      return false;
    // That overflow is the fault of whatever made the input.
    return own->dtype() != DType::kFloat16 || GoldenRange(input).Magnitude() <= kLargestFloat16;
  }

  // Probes come in pairs of opposite noise, so that one of the two tips a close call.
  TensorPtr Disturbed(const TensorPtr& numbers, double step, int probe, size_t input) const {
    const auto discrete = [&](const std::string& output) { return IsExact(target_.Numbers(output)->dtype()); };
    const double gain =
        (std::ranges::any_of(region_.outputs, discrete) ? kDiscreteGain : 1) * (probe % 2 == 0 ? -1 : 1);
    const double relative = UnitRoundoff(formats_.narrowest) * (formats_.Narrow() ? 2 : 8);
    const double least = std::max(step / 2, formats_.narrowest == DType::kFloat16 ? 0x1p-24 : 0);
    const uint64_t seed = (probe + 1) / 2 + input * kMostProbes;
    return Mapped(numbers, [=](uint64_t place, double number) {
      if (number == 0 || number <= kDeepMask || !std::isfinite(number)) return number;  // These are kept exactly.
      return number + gain * Noise(seed, place) * std::max(relative * std::abs(number), least);
    });
  }

  // Returns the step of the codes that an input is rounded to, or 0 if it is not rounded.
  double StepOf(const std::string& input) {
    if (const Grid* grid = formats_.bits > 0 ? target_.GridOfCodes(input) : nullptr) return grid->step;
    const ValueRange& range = GoldenRange(input);
    return formats_.rounds_inside && !range.has_masks ? (range.highest - range.lowest) / 255 : 0;
  }

  // A fault can itself make a region touchy. Only as much noise is excused as the golden's region makes too.
  void CapByGolden(RegionRuns& trials) {
    const Recording& golden = graphs_.golden();
    const OnnxRegion region = graphs_.GoldenRegionOf(region_);
    if (region.nodes.empty()) return;
    std::map<std::string, std::pair<double, double>> most;
    for (int probe = 1; probe <= kMostProbes; ++probe) {
      StoredValues inputs;
      for (const std::string& input : region.inputs) {
        const TensorPtr numbers = golden.Numbers(input);
        const size_t place = inputs.size();
        inputs[input] = IsFloat(numbers->dtype())
                            ? runtime_.Store(*golden.Encoded(input, Disturbed(numbers, 0, probe, place)))
                            : golden.Stored(input);
      }
      if (probe == 1) runtime_.Load(golden.model(), region, inputs);
      const StoredValues moved = runtime_.Run(inputs, region.outputs);
      for (const std::string& output : region_.outputs) {
        const std::string& name = graphs_.partners().at(output);
        most[output] = std::max(most[output], Apart(output, golden.Numbers(name, moved.at(name)), Golden(output)));
      }
    }
    for (auto& [output, trial] : trials) {
      trial.noise = std::min(trial.noise, std::max(most[output].first, kTouchy * trial.floor));
      trial.worst_noise = std::min(trial.worst_noise, std::max(most[output].second, kTouchy * trial.floor));
    }
  }

  void AddInput(const std::string& input, int probe, RegionJob& job) {
    const StoredValue& own = target_.Stored(input);
    const auto partner = graphs_.partners().find(input);
    if (partner == graphs_.partners().end()) {
      job.stored[input] = own;
      return;
    }
    const StoredValue& golden = graphs_.golden().Stored(partner->second);
    const bool plain =
        target_.GridOfCodes(input) == nullptr && graphs_.golden().GridOfCodes(partner->second) == nullptr;
    if (probe > 0 && IsFloat(Golden(input)->dtype())) {
      const size_t place = std::ranges::find(region_.inputs, input) - region_.inputs.begin();
      job.computed[input] = target_.Encoded(input, Disturbed(Golden(input), StepOf(input), probe, place));
    } else if (plain && golden.type.number == own.type.number) {
      job.stored[input] = {own.type, own.shape, golden.bytes};
    } else {
      job.computed[input] = target_.Encoded(input, Golden(input));
    }
  }

  // The error of the whole, and of the worst element.
  std::pair<double, double> Apart(const std::string& output, const TensorPtr& a, const TensorPtr& b) {
    const bool exact = IsExact(a->dtype());
    if (!SameSqueezed(a->shape(), b->shape())) return {kInfinity, 0};
    const ValueRange& range = GoldenRange(output);
    const Metrics metrics = MeasureBesideMasks(a, b, range.has_masks && !exact, pool_);
    if (metrics.nonfinite_mismatches > 0) return {kInfinity, 0};
    if (metrics.differing == 0) return {0, 0};
    if (exact) return {static_cast<double>(metrics.differing) / static_cast<double>(metrics.elements), 0};
    return {metrics.distance / Norm(output), metrics.max_absolute_error / (range.norm > 0 ? range.Magnitude() : 1)};
  }

  // An error in what should be all zero is taken as it stands.
  double Norm(const std::string& tensor) {
    const double norm = GoldenRange(tensor).norm;
    return norm > 0 ? norm : std::sqrt(static_cast<double>(std::max<uint64_t>(Golden(tensor)->elements(), 1)));
  }

  double Clipped(const std::string& tensor, const Grid& grid) {
    const auto beyond = [&](uint64_t, double number) {
      return number - std::clamp(number, grid.Lowest(), grid.Highest());
    };
    return RangeOf(*Mapped(Golden(tensor), beyond)).norm / Norm(tensor);
  }

  void NoteGrids(const std::string& output, RegionRun& trial) {
    const Grid* grid = target_.GridOfNumbers(output);
    bool own_choice = grid != nullptr;
    for (const std::string& input : region_.inputs) {
      if (!graphs_.partners().contains(input)) continue;
      if (const Grid* before = target_.GridOfCodes(input)) trial.clipped_before += Clipped(input, *before);
      const Grid* before = target_.GridOfNumbers(input);
      own_choice = own_choice && (before == nullptr || before->step != grid->step);
      trial.of_model_input =
          target_.graph().Producer(input) == nullptr && graphs_.partners().at(input) == graphs_.partners().at(output);
    }
    if (grid == nullptr) return;
    const ValueRange& range = GoldenRange(output);
    trial.grid_noise = grid->step * std::sqrt(static_cast<double>(trial.elements) / 12) / Norm(output);
    trial.grid_worst = grid->step / (range.norm > 0 ? range.Magnitude() : 1);
    trial.clipped = Clipped(output, *grid);
    const bool fixed_range = trial.kind == "Softmax" || trial.kind == "Sigmoid" || trial.kind == "Tanh";
    if (own_choice && !fixed_range && range.norm > 0)
      trial.coarseness = (grid->Highest() - grid->Lowest()) / (range.highest - range.lowest);
  }

  RegionRun Begin(const std::string& output, const TensorPtr& result) {
    const OnnxNode* main = graphs_.MainNodes(region_).first;
    RegionRun trial{.kind = std::string(main == nullptr ? "" : FamilyOf(main->type)),
                    .precision = formats_.bits > 0   ? Format("int{}", formats_.bits)
                                 : formats_.Narrow() ? std::string(Name(formats_.narrowest))
                                                     : "",
                    .quantized = formats_.bits > 0,
                    .discrete = IsExact(result->dtype()),
                    .elements = result->elements()};
    std::tie(trial.error, trial.worst) = Apart(output, result, Golden(output));
    if (trial.discrete) return trial;
    const auto steps = static_cast<double>(std::ranges::count(region_.nodes, false, &OnnxNode::constant));
    const double rms = Norm(output) / std::sqrt(static_cast<double>(std::max<uint64_t>(trial.elements, 1)));
    trial.floor = UnitRoundoff(formats_.narrowest) * (formats_.Narrow() ? kNarrowFloor : kWideFloor) *
                      std::sqrt(std::max(steps, 1.0)) +
                  2 * Underflow(formats_.narrowest, rms);
    if (trial.quantized) NoteGrids(output, trial);
    return trial;
  }

  const PairedGraphs& graphs_;
  const Recording& target_;
  const OnnxRegion& region_;
  OnnxRuntime& runtime_;
  WorkerPool& pool_;
  Formats formats_;
  std::map<std::string, ValueRange> ranges_;
  std::map<std::string, TensorPtr> results_;  // Of the undisturbed run.
  RegionRuns trials_;
  bool declined_ = false;
};

void RunProbe(int probe, std::span<RegionRunner> runners, BatchRunner& batch) {
  std::vector<RegionRunner*> asking;
  std::vector<RegionJob> jobs;
  for (RegionRunner& runner : runners) {
    if (runner.Wants(probe)) jobs.push_back(asking.emplace_back(&runner)->Job(probe));
  }
  const std::vector<std::optional<StoredValues>> outputs = batch.Run(std::move(jobs));
  for (size_t i = 0; i < asking.size(); ++i) asking[i]->Take(probe, outputs[i]);
}

}  // namespace

double Noise(uint64_t seed, uint64_t place) {
  const uint64_t bits = RandomBits(Mix(0, seed), place);
  return static_cast<double>(static_cast<int64_t>(bits) >> 11) * 0x1p-52;
}

std::vector<RegionRuns> TryRegions(const PairedGraphs& graphs, std::span<const OnnxRegion* const> regions,
                                   const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool) {
  std::vector<RegionRuns> trials;
  for (const std::vector<const OnnxRegion*>& together : Batches(regions, graphs.target().values())) {
    std::vector<RegionRunner> runners;
    runners.reserve(together.size());
    for (const OnnxRegion* region : together) runners.emplace_back(graphs, *region, settings, runtime, pool);
    BatchRunner batch(graphs.target().model(), runtime);
    for (int probe = 0; probe <= kMostProbes; ++probe) RunProbe(probe, runners, batch);
    for (RegionRunner& runner : runners) trials.push_back(std::move(runner).Finish());
  }
  return trials;
}

}  // namespace opdiff
