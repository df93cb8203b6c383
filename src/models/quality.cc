#include "models/quality.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "base/text.h"
#include "models/numbers.h"
#include "tensor/blocks.h"

namespace opdiff {
namespace {

constexpr size_t kCostsKept = 10;

constexpr double kPoorAgreement = 0.8;

// What two rows of scores have in common. It takes them a block at a time.
class RowPair {
 public:
  void Add(uint64_t first, const std::vector<float>& target, const std::vector<float>& golden, bool are_logits) {
    for (const int side : {0, 1}) {
      const std::vector<float>& scores = side == 0 ? target : golden;
      const auto top = std::ranges::max_element(scores);
      if (first == 0 || *top > largest_[side]) {
        const double shrink = first == 0 ? 0 : std::exp(double{largest_[side]} - *top);
        sums_[side] *= shrink;
        if (side == 1) weighted_gaps_ *= shrink;
        largest_[side] = *top;
        places_[side] = first + static_cast<uint64_t>(top - scores.begin());
      }
    }
    for (size_t i = 0; are_logits && i < golden.size(); ++i) {
      const float weight = std::exp(golden[i] - largest_[1]);
      sums_[0] += std::exp(target[i] - largest_[0]);
      sums_[1] += weight;
      if (weight > 0) weighted_gaps_ += double{weight} * (golden[i] - target[i]);
    }
  }

  bool Agrees() const { return places_[0] == places_[1] && std::isnan(largest_[0]) == std::isnan(largest_[1]); }
  double Divergence() const {
    return std::max(weighted_gaps_ / sums_[1] + (double{largest_[0]} - largest_[1]) + std::log(sums_[0] / sums_[1]),
                    0.0);
  }

 private:
  float largest_[2] = {};
  uint64_t places_[2] = {};
  double sums_[2] = {};       // Of exp(score - largest).
  double weighted_gaps_ = 0;  // The golden's terms of that, each times golden - target.
};

void CompareRows(const Tensor& target, const Tensor& golden, bool are_logits, WorkerPool& pool,
                 OutputQuality& quality) {
  constexpr uint64_t kBlockElements = 16 << 10;
  constexpr uint64_t kMostTasks = 256;
  const auto length = static_cast<uint64_t>(golden.shape().back());
  const uint64_t rows_per_task = quality.rows / kMostTasks + 1 + kBlockElements / length;
  std::vector<std::pair<uint64_t, double>> sums((quality.rows + rows_per_task - 1) / rows_per_task);
  pool.ForEach(sums.size(), [&](size_t task) {
    for (uint64_t row = task * rows_per_task; row < std::min(quality.rows, (task + 1) * rows_per_task); ++row) {
      RowPair pair;
      for (uint64_t first = 0; first < length; first += kBlockElements) {
        const size_t count = std::min(kBlockElements, length - first);
        pair.Add(first, ReadNumbers<float>(target, row * length + first, count),
                 ReadNumbers<float>(golden, row * length + first, count), are_logits);
      }
      sums[task].first += pair.Agrees() ? 1 : 0;
      sums[task].second += are_logits ? pair.Divergence() : 0;
    }
  });
  if (are_logits) quality.divergence_sum = 0;
  for (const auto& [agreeing, divergence] : sums) {
    quality.agreeing += agreeing;
    if (are_logits) *quality.divergence_sum += divergence;
  }
}

}  // namespace

OutputQuality MeasureOutput(std::string name, const TensorPtr& target, const TensorPtr& golden, WorkerPool& pool,
                            bool are_logits) {
  are_logits = are_logits || Contains(name, "logits");
  OutputQuality quality{.name = std::move(name),
                        .error = std::numeric_limits<double>::infinity(),
                        .exact = IsExact(golden->dtype()),
                        .elements = golden->elements()};
  if (target->elements() != golden->elements()) return quality;
  const bool real = !IsComplex(target->dtype()) && !IsComplex(golden->dtype());
  Metrics metrics = Measure(*target, *golden, {.rows = true}, pool);
  if (real && !quality.exact && (metrics.golden_magnitude >= -kDeepMask || metrics.golden_nonfinite > 0) &&
      RangeOf(*golden).has_masks)
    metrics = MeasureBesideMasks(target, golden, true, pool);
  if (metrics.nonfinite_mismatches == 0) quality.error = metrics.RelativeError();
  quality.typical_row_error = metrics.typical_row_error;
  if (quality.exact) {
    quality.rows = metrics.elements;
    quality.agreeing = metrics.elements - metrics.differing - metrics.nonfinite_mismatches;
  } else if (real && !golden->shape().empty() && golden->shape().back() > 1) {
    quality.rows = metrics.elements / golden->shape().back();
    CompareRows(*target, *golden, are_logits, pool, quality);
  }
  return quality;
}

OutputQuality MeasureResult(const Run& run, const Value& value, const TensorPtr& target, const TensorPtr& golden,
                            WorkerPool& pool) {
  const std::string_view slot = value.slot.starts_with("0.") ? value.slot.substr(2) : value.slot;
  const std::string_view path = run.OperatorOf(value).path;
  const std::string name =
      Format("{}{}{}", path, path.empty() ? "" : ".", ParseCount(slot) ? Format("output.{}", slot) : slot);
  // A model that ends in a linear layer and returns just that result returns logits.
  const bool ends_inside = value.op > 0 && run.ops[value.op - 1].parent == value.op;
  const Operator& last = run.ops[value.op - (ends_inside ? 1 : 0)];
  return MeasureOutput(name, target, golden, pool, value.slot == "0" && last.traits->type.ends_with("linear"));
}

void ModelQuality::Add(const OutputQuality& output) {
  const auto known = std::ranges::find(outputs, output.name, &OutputQuality::name);
  if (known == outputs.end()) return outputs.push_back(output);
  known->error = std::max(known->error, output.error);
  known->agreeing += output.agreeing;
  known->rows += output.rows;
  if (known->divergence_sum && output.divergence_sum) *known->divergence_sum += *output.divergence_sum;
}

void ModelQuality::Add(const LayerCost& cost) {
  auto known = std::ranges::find(costliest, cost.op, &LayerCost::op);
  if (known == costliest.end()) known = costliest.insert(known, cost);
  if (cost.error > known->error) *known = cost;
  std::ranges::stable_sort(costliest, std::greater<>(), &LayerCost::error);
  costliest.resize(std::min(costliest.size(), kCostsKept));
}

// The effects of layers add as squares. They were measured one by one, so their sum is scaled to the error that is
// seen.
void ModelQuality::Rank(std::vector<LayerCost> costs, double other, double error, std::optional<double> budget) {
  std::ranges::stable_sort(costs, std::greater<>(),
                           [](const LayerCost& cost) { return cost.output_error.value_or(cost.error); });
  double total = other * other;
  for (const LayerCost& cost : costs) total += std::pow(cost.output_error.value_or(0), 2);
  // One draw of signs is not off by more than this, so the rest of the error then has a cause that was not measured.
  const double scale = std::min(4.0, error * error / total);
  double left = error;
  if (budget) keep_wide.emplace();
  for (LayerCost& cost : costs) {
    if (!cost.output_error) continue;
    if (budget && left > *budget) keep_wide->push_back(cost.op);
    left = std::sqrt(std::max(0.0, left * left - scale * *cost.output_error * *cost.output_error));
    cost.remaining_error = left;
  }
  if (budget && left > *budget)
    notes.emplace_back("No choice of layers meets --error-budget, since the code between them loses more than that.");
  costs.resize(std::min(costs.size(), kCostsKept));
  costliest = std::move(costs);
}

std::vector<std::string> ModelQuality::PoorOutputs() const {
  std::vector<std::string> names;
  for (const OutputQuality& output : outputs) {
    // One close call among a few rows says little.
    const bool disagrees = output.Top1() && *output.Top1() < kPoorAgreement && output.rows - output.agreeing > 1;
    if (disagrees || (!output.exact && output.error > kPoorError)) names.push_back(output.name);
  }
  return names;
}

}  // namespace opdiff
