#include "models/quality.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/numbers.h"
#include "tensor/blocks.h"

namespace opdiff {
namespace {

constexpr size_t kCostsKept = 10;
constexpr double kPoorError = 0.2;
constexpr double kPoorAgreement = 0.8;

uint64_t CountAgreeingRows(const Tensor& target, const Tensor& golden) {
  const auto length = static_cast<uint64_t>(golden.shape().back());
  uint64_t agreeing = 0;
  double largest[2] = {};
  uint64_t places[2] = {};
  ForEachBlock<double>(target, [&](uint64_t first, const std::vector<double>& ours) {
    const std::vector<double> theirs = ReadNumbers<double>(golden, first, ours.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      const uint64_t column = (first + i) % length;
      for (const int side : {0, 1}) {
        const double number = side == 0 ? ours[i] : theirs[i];
        if (column == 0 || number > largest[side]) std::tie(largest[side], places[side]) = std::pair(number, column);
      }
      const bool same = places[0] == places[1] && std::isnan(largest[0]) == std::isnan(largest[1]);
      agreeing += column + 1 == length && same ? 1 : 0;
    }
  });
  return agreeing;
}

}  // namespace

OutputQuality MeasureOutput(std::string name, const TensorPtr& target, const TensorPtr& golden, WorkerPool& pool) {
  OutputQuality quality{
      .name = std::move(name), .error = std::numeric_limits<double>::infinity(), .exact = IsExact(golden->dtype())};
  if (target->elements() != golden->elements()) return quality;
  const bool real = !IsComplex(target->dtype()) && !IsComplex(golden->dtype());
  const Metrics metrics =
      MeasureBesideMasks(target, golden, real && !quality.exact && RangeOf(*golden).has_masks, pool);
  if (metrics.nonfinite_mismatches == 0) quality.error = metrics.RelativeError();
  if (quality.exact) {
    quality.rows = metrics.elements;
    quality.agreeing = metrics.elements - metrics.differing - metrics.nonfinite_mismatches;
  } else if (real && !golden->shape().empty() && golden->shape().back() > 1) {
    quality.rows = metrics.elements / golden->shape().back();
    quality.agreeing = CountAgreeingRows(*target, *golden);
  }
  return quality;
}

void ModelQuality::Add(const OutputQuality& output) {
  const auto known = std::ranges::find(outputs, output.name, &OutputQuality::name);
  if (known == outputs.end()) return outputs.push_back(output);
  known->error = std::max(known->error, output.error);
  known->agreeing += output.agreeing;
  known->rows += output.rows;
}

void ModelQuality::Add(const LayerCost& cost) {
  auto known = std::ranges::find(costliest, cost.op, &LayerCost::op);
  if (known == costliest.end()) known = costliest.insert(known, cost);
  if (cost.error > known->error) *known = cost;
  std::ranges::stable_sort(costliest, std::greater<>(), &LayerCost::error);
  costliest.resize(std::min(costliest.size(), kCostsKept));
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
