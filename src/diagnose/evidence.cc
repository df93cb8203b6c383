#include "diagnose/evidence.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "diagnose/diagnosis.h"
#include "diagnose/difference.h"
#include "diagnose/fake_quantizers.h"
#include "diagnose/masks.h"
#include "diagnose/quantization.h"
#include "diagnose/replay/regions.h"
#include "diagnose/replay/replayer.h"
#include "diagnose/trial.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

double SampledRms(const Tensor& tensor) {
  constexpr uint64_t kPieces = 32;
  constexpr uint64_t kPieceElements = 2048;
  const uint64_t stride = std::max(kPieceElements, tensor.elements() / kPieces);
  double squares = 0;
  double count = 0;
  for (uint64_t first = 0; first < tensor.elements(); first += stride) {
    for (const double x : ReadNumbers<double>(tensor, first, std::min(kPieceElements, tensor.elements() - first))) {
      squares += x * x;
      count += 1;
    }
  }
  return std::sqrt(squares / count);
}

// The layouts are not known here, but the channels are at an end of the weights, and second or last in the output.
int64_t OutputChannels(const Shape& weights, const Shape& output) {
  int64_t channels = std::max(weights.front(), weights.back());
  for (const int64_t size : {weights.front(), weights.back()}) {
    const bool in_output = size == output.back() || (output.size() > 2 && size == output[1]);
    if (in_output && size > 1) channels = std::min(channels, size);
  }
  return channels;
}

constexpr uint64_t kBlockElements = 256 << 10;
// Rounding on the way can carry a golden of this size past the largest float16.
constexpr double kNearLargest = 0.9 * kLargestFloat16;

bool AtOrPastLargest(uint16_t bits) { return (bits & 0x7fff) >= 0x7bff; }

void CountAlone(double target, Overflow& overflow) {
  // Nothing tells the lowest value from a mask here.
  if (target < 0) return;
  ++overflow.elements;
  overflow.nonfinite += std::isfinite(target) ? 0 : 1;
}

void CountAgainst(double target, double golden, Overflow& overflow) {
  const bool is_mask = target < 0 && golden <= -kLargestFloat16 && !PastFloat16ByChance(golden);
  if (is_mask) return;
  if (target == golden || (std::isnan(target) && std::isnan(golden))) {
    ++overflow.shared;
  } else if (std::abs(golden) >= kNearLargest && !(target * golden < 0)) {
    ++overflow.elements;
    overflow.nonfinite += std::isfinite(target) ? 0 : 1;
    overflow.golden_magnitude = std::max(overflow.golden_magnitude, std::abs(golden));
  }
}

Overflow Scan(const Tensor& target, const Tensor* golden) {
  Overflow overflow;
  std::vector<uint16_t> bits;
  for (uint64_t first = 0; first < target.elements(); first += kBlockElements) {
    bits.resize(std::min(kBlockElements, target.elements() - first));
    target.Read(first, bits.size(), reinterpret_cast<std::byte*>(bits.data()));
    if (std::none_of(bits.begin(), bits.end(), AtOrPastLargest)) continue;
    const auto expected = golden != nullptr ? ReadNumbers<double>(*golden, first, bits.size()) : std::vector<double>();
    for (size_t i = 0; i < bits.size(); ++i) {
      if (!AtOrPastLargest(bits[i])) continue;
      const double value = DecodeFloat16(bits[i]);
      golden != nullptr ? CountAgainst(value, expected[i], overflow) : CountAlone(value, overflow);
    }
  }
  return overflow;
}

// Of a product with float weights: the root mean square of its output, if its input were white noise of size 1. It
// reads a sample of the weights. 0 if they were not dumped.
double GainOfWeights(const Run& run, const Operator& op) {
  const Value* output = FirstTensor(op, Role::kOutput);
  const auto weights = std::find_if(op.values.begin(), op.values.end(), [](const Value& value) {
    return value.role == Role::kParameter && value.shape().size() >= 2 && value.elements() > 0 && !value.file.empty() &&
           value.dtype() && IsFloat(*value.dtype());
  });
  if (weights == op.values.end() || output == nullptr || output->shape().empty()) return 0;
  try {
    const double terms = static_cast<double>(weights->elements()) /
                         static_cast<double>(OutputChannels(weights->shape(), output->shape()));
    const double gain = SampledRms(*run.open(*weights)) * std::sqrt(terms);
    return std::isfinite(gain) ? gain : 0;
  } catch (const Error&) {
    return 0;
  }
}

// Reads a float16 output again if its measurements leave room for an overflow, or for the first time if it has no
// golden. All zero for any other value.
Overflow FindOverflow(const MeasuredRuns& runs, const ValuePair& pair) {
  const Value& value = *pair.target;
  if (value.role != Role::kOutput || value.dtype() != DType::kFloat16 || value.file.empty()) return {};
  const auto* metrics = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
  if (metrics != nullptr && metrics->target_magnitude < kLargestFloat16 && metrics->target_nonfinite == 0 &&
      metrics->masked == 0) {
    return {};
  }
  try {
    const TensorPtr target = runs.target.open(value);
    const TensorPtr golden = metrics != nullptr ? runs.golden.open(*pair.golden) : nullptr;
    return target->dtype() == DType::kFloat16 ? Scan(*target, golden.get()) : Overflow{};
  } catch (const Error&) {
    return {};  // Nothing depends on it unless it has a golden, and then it is reported as unreadable.
  }
}

void CheckTolerances(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  evidence.outside_tolerance.resize(runs.pairing.values.size());
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    const Tolerance* tolerance = selection.ToleranceOf(op);
    if (tolerance == nullptr || selection.Ignored(op)) return;
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      const size_t index = runs.pairing.IndexOf(pair);
      if (const auto* metrics = runs.measurements.Get<Metrics>(index))
        evidence.outside_tolerance[index] = CountOutside(runs, pair, *metrics, *tolerance);
    }
  });
}

void ReplayOutputs(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  const Replayer replayer(runs, evidence);
  evidence.replays.resize(runs.pairing.values.size());
  std::mutex mutex;
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    if (selection.ToleranceOf(op) != nullptr || selection.Ignored(op) ||
        (!evidence.unreplayable.empty() && evidence.unreplayable[op]))
      return;
    for (const Value& value : runs.target.ops[op].values)
      evidence.replays[runs.pairing.IndexOf(value)] = replayer.Check(value);
    const Value* result = FirstTensor(runs.target.ops[op], Role::kOutput);
    const std::optional<ScoresError> scores =
        result != nullptr ? CompareScores(runs, runs.pairing.ops[op]) : std::nullopt;
    if (!scores) return;
    const std::lock_guard lock(mutex);
    evidence.scores[runs.pairing.IndexOf(*result)] = *scores;
  });
}

// In lockstep the golden has judged the modules, so formulas serve only to name a call in one that failed, and for the
// calls outside all modules. Without a golden, they serve for all.
void ReplayUnpaired(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  const std::vector<Operator>& ops = runs.target.ops;
  evidence.replays.resize(runs.pairing.values.size());
  std::vector<bool> failed(ops.size(), evidence.alone);
  for (size_t index = 0; index < evidence.replays.size(); ++index) {
    if (!evidence.replays[index] || !evidence.replays[index]->Failed()) continue;
    const Value& value = *runs.pairing.values[index].target;
    const uint32_t region = value.role == Role::kInput ? ops[value.op].parent : value.op;
    if (region != kNoIndex) failed[region] = true;
  }
  // The noise of a fake quantizer would hide a fault in the calls beside it.
  for (const Operator& op : ops) {
    if (op.parent != kNoIndex && IsFakeQuantizer(op)) failed[op.parent] = true;
  }
  const Replayer replayer(runs, evidence);
  pool.ForEach(ops.size(), [&](size_t op) {
    if (selection.Ignored(op) || (ops[op].parent != kNoIndex && !failed[ops[op].parent]) ||
        (evidence.in_lockstep && ops[op].kind != OpKind::kCall))
      return;
    for (const Value& value : ops[op].values) {
      const size_t index = runs.pairing.IndexOf(value);
      if (!runs.pairing.values[index].Paired()) evidence.replays[index] = replayer.CheckAlone(value);
    }
  });
}

// Each kernel that failed while it was recorded goes to the first result of its record.
void AddKernelTrials(const MeasuredRuns& runs, Evidence& evidence) {
  const std::vector<Operator>& ops = runs.target.ops;
  std::map<std::pair<std::string_view, bool>, const Value*> results;
  const std::vector<uint32_t> forward = ForwardRecords(runs.target);
  const Value* last = nullptr;
  for (size_t op = 0; op < ops.size(); ++op) {
    const Value* result = FirstTensor(ops[op], Role::kOutput);
    if (result == nullptr) result = FirstTensor(ops[op], Role::kInput);
    if (result == nullptr || forward[op] == kNoIndex) continue;
    results.try_emplace({ops[forward[op]].name, ops[op].phase != Phase::kForward}, result);
    last = result;
  }
  evidence.replays.resize(runs.pairing.values.size());
  for (const KernelTrial& kernel : runs.target.checks->trials) {
    Trial trial = kernel.trial;
    if (trial.floor > 0) trial.floor = std::max(trial.floor, evidence.stated_floor);
    const Replay replay = ReplayOf(trial, Reference::kWideKernel);
    auto found = results.find({kernel.record, kernel.backward});
    if (found == results.end()) found = results.find({kernel.record, false});
    const Value* result = found != results.end() ? found->second : last;
    if (result != nullptr && replay.Failed() &&
        evidence.kernels.try_emplace(runs.pairing.IndexOf(*result), &kernel).second)
      evidence.replays[runs.pairing.IndexOf(*result)] = replay;
  }
}

std::vector<float> SampleOf(const MeasuredRuns& runs, const Run& run, const Value& weight) {
  constexpr uint64_t kPieces = 4;
  constexpr uint64_t kPieceElements = 16;
  const auto extreme = [&](Statistic which) {
    return static_cast<float>(weight.statistics[which].Number().value_or(0));
  };
  if (runs.measurements.basis != Detail::kElements) return {extreme(kMax), extreme(kMin)};
  std::vector<float> sample;
  try {
    const TensorPtr tensor = run.open(weight);
    for (uint64_t first = 0; first < weight.elements();
         first += std::max(kPieceElements, weight.elements() / kPieces + 1))
      std::ranges::copy(ReadNumbers<float>(*tensor, first, std::min(kPieceElements, weight.elements() - first)),
                        std::back_inserter(sample));
  } catch (const Error&) {
    sample.clear();  // It was readable a moment ago, which the pipeline notices.
  }
  return sample;
}

void SampleWeights(const MeasuredRuns& runs, WorkerPool& pool, Evidence& evidence) {
  const auto trains = [](const Operator& op) {
    return op.phase != Phase::kForward ||
           (!op.values.empty() && op.values.back().role == Role::kOutput && op.values.back().requires_grad == true);
  };
  if (!runs.id.step || runs.is_only_step || std::ranges::none_of(runs.target.ops, trains)) return;
  for (const ValuePair& pair : runs.pairing.values) {
    const Value* value = pair.target;
    if (!pair.Paired() || pair.other_layout || (value->shape().size() < 2 && value->requires_grad != true) ||
        !runs.target.OperatorOf(*value).IsWeight(*value) || !IsFloat(value->dtype().value_or(DType::kBool)))
      continue;
    const size_t index = runs.pairing.IndexOf(pair);
    if (DifferenceOf(runs.pairing, runs.measurements, index).HasError())
      evidence.weights.push_back({static_cast<uint32_t>(index)});
  }
  pool.ForEach(evidence.weights.size(), [&](size_t index) {
    WeightSample& sample = evidence.weights[index];
    const ValuePair& pair = runs.pairing.values[sample.pair];
    const auto* metrics = runs.measurements.Get<Metrics>(sample.pair);
    sample.target = SampleOf(runs, runs.target, *pair.target);
    sample.golden =
        metrics != nullptr && metrics->Identical() ? sample.target : SampleOf(runs, runs.golden, *pair.golden);
  });
}

void GatherFromGraph(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  evidence.gains.resize(runs.target.ops.size());
  std::mutex mutex;
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    bool differs = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      if (pair.target == nullptr || pair.target->role != Role::kOutput) continue;
      const size_t index = runs.pairing.IndexOf(pair);
      differs = differs || DifferenceOf(runs.pairing, runs.measurements, index).error > Floor(evidence.precision);
      const Overflow overflow = selection.Ignored(op) ? Overflow{} : FindOverflow(runs, pair);
      const std::lock_guard lock(mutex);
      if (overflow.elements + overflow.shared > 0) evidence.overflows[index] = overflow;
    }
    if (differs && runs.target.ops[op].traits->propagation == Propagation::kProduct) {
      evidence.gains[op] = GainOfWeights(runs.target, runs.target.ops[op]);
    }
  });
}

}  // namespace

Evidence GatherEvidence(const MeasuredRuns& runs, const Settings& settings, const Selection& selection,
                        const Inspector* inspector, WorkerPool& pool) {
  Evidence evidence{.precision = NarrowestFloat(runs.pairing), .stated_floor = Floor(settings.precision)};
  if (evidence.stated_floor > Floor(evidence.precision)) evidence.precision = settings.precision;
  evidence.alone = runs.is_alone;
  if (inspector != nullptr) inspector->AddTo(evidence);
  const bool by_elements = runs.measurements.basis == Detail::kElements;
  if (by_elements && !settings.tolerances.empty()) CheckTolerances(runs, selection, pool, evidence);
  if (evidence.alone || evidence.in_lockstep) {
    if (runs.target.detail == Detail::kElements) ReplayUnpaired(runs, selection, pool, evidence);
    if (evidence.in_lockstep) AllowForQuantization(runs, settings.quantized, pool, evidence);
    if (runs.target.checks) AddKernelTrials(runs, evidence);
    return evidence;
  }
  if (runs.port) return evidence;
  // In a graph, an operator's type does not tell what was fused into it.
  if (by_elements && !runs.target.compiled) ReplayOutputs(runs, selection, pool, evidence);
  if (runs.target.compiled) {
    GatherFromGraph(runs, selection, pool, evidence);
    const auto quantizes = [](const Operator& op) { return op.traits->propagation == Propagation::kQuantizing; };
    evidence.quantizing_graph =
        settings.quantized != Quantization::kNone && std::ranges::any_of(runs.target.ops, quantizes);
  }
  SampleWeights(runs, pool, evidence);
  AllowForQuantization(runs, settings.quantized, pool, evidence);
  if (by_elements && !runs.target.compiled && !runs.target.saved_by_hand && evidence.quantization_noise == 0)
    FindChanges(runs, pool, evidence);
  if (runs.target.checks) AddKernelTrials(runs, evidence);
  return evidence;
}

}  // namespace opdiff
