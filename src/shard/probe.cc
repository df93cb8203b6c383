#include "shard/probe.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/replay/replayer.h"
#include "opdiff/error.h"
#include "tensor/decode.h"
#include "tensor/mask.h"

namespace opdiff::shard {
namespace {

constexpr uint64_t kBlocks = 16;
constexpr uint64_t kBlockElements = 256;
constexpr double kFarthest = 2;

// One block from each sixteenth, at offsets that never fall in step with the rows.
std::vector<double> SampleOf(const Tensor& tensor) {
  if (tensor.elements() == 0) return {};
  if (tensor.elements() <= kBlocks * kBlockElements) return ReadNumbers<double>(tensor, 0, tensor.elements());
  constexpr double kGoldenRatio = 0.6180339887498949;
  const uint64_t stretch = tensor.elements() / kBlocks;
  std::vector<double> sample;
  for (uint64_t block = 0; block < kBlocks; ++block) {
    const double offset =
        std::fmod(static_cast<double>(block) * kGoldenRatio, 1) * static_cast<double>(stretch - kBlockElements);
    const std::vector<double> more =
        ReadNumbers<double>(tensor, block * stretch + static_cast<uint64_t>(offset), kBlockElements);
    sample.insert(sample.end(), more.begin(), more.end());
  }
  return sample;
}

bool Agree(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)) || BothMasks(a, b); }

double Distance(const std::vector<double>& a, const std::vector<double>& b) {
  if (a.size() != b.size()) return kFarthest;
  double distance = 0;
  double own[2] = {};
  double mismatches = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i]) || std::min(a[i], b[i]) <= kSurelyMask) {
      mismatches += Agree(a[i], b[i]) ? 0 : 1;
      continue;
    }
    distance += (a[i] - b[i]) * (a[i] - b[i]);
    own[0] += a[i] * a[i];
    own[1] += b[i] * b[i];
  }
  const double finite = distance > 0 ? std::sqrt(distance / std::max(own[0], own[1])) : 0;
  const double others = mismatches > 0 ? std::sqrt(mismatches / static_cast<double>(a.size())) : 0;
  return std::fmin(finite + kFarthest * others, kFarthest);
}

double Size(const Statistics& of, size_t statistic) {
  const auto size = [&](size_t i) {
    const double number = of.numbers[i].value_or(0);
    return std::isfinite(number) && number > kSurelyMask ? std::abs(number) : 0;
  };
  if (statistic == kNorm) return size(kNorm);
  if (statistic == kMean)
    return std::max({size(kMean), of.term_size, size(kNorm) / std::sqrt(std::max(of.elements, 1.0))});
  return std::max(size(kMax), size(kMin));
}

}  // namespace

double Distance(const Statistics& a, const Statistics& b) {
  const bool masked = a.numbers[kMin] && b.numbers[kMin] && BothMasks(*a.numbers[kMin], *b.numbers[kMin]);
  double largest = 0;
  for (size_t i = 0; i < (masked ? 1 : kStatisticCount); ++i) {
    if (!a.numbers[i] || !b.numbers[i] || Agree(*a.numbers[i], *b.numbers[i])) continue;
    const double error = std::abs(*a.numbers[i] - *b.numbers[i]) / std::max(Size(a, i), Size(b, i));
    largest = std::max(largest, std::fmin(error, kFarthest));
  }
  return largest;
}

std::vector<double> ReplayErrors(const Row& row, const Cell& cell) {
  const replay::Formula* formula = replay::FindFormula(row.op);
  if (formula == nullptr || cell.role != Role::kOutput || row.op.phase != Phase::kForward || !HasElements(cell))
    return {};
  std::vector<double> errors(cell.held.size());
  try {
    for (size_t member = 0; member < cell.held.size(); ++member) {
      if (cell.held[member] == nullptr && !cell.dealt) return {};
      if (cell.held[member] == nullptr || cell.held[member]->elements() == 0) continue;
      const Run& run = cell.RankOf(member).run;
      uint32_t variants = 1;
      const auto attempt = replay::Prepare(
          *formula, {&run, &run.OperatorOf(*cell.held[member]), nullptr, cell.held[member]}, {}, variants);
      const std::optional<replay::Residual> residual = attempt ? Evaluate(*attempt, INFINITY) : std::nullopt;
      if (!residual) return {};
      errors[member] = std::max(residual->error, Floor(cell.lead->dtype()));
    }
  } catch (const Error&) {
    return {};
  }
  return errors;
}

Probe::Probe(const Cell& a, const Cell& b)
    : a_{a, std::vector<TensorPtr>(a.held.size())},
      b_{b, std::vector<TensorPtr>(b.held.size())},
      by_elements_(HasElements(a) && HasElements(b)) {}

const std::vector<double>& Probe::Reader::Sample(const Form& wanted) {
  if (form == wanted) return sample;
  sample = SampleOf(*Assembled(cell, wanted, [&](size_t member) {
    if (!opened[member]) opened[member] = OpenMember(cell, member);
    return opened[member];
  }));
  form = wanted;
  return sample;
}

double Probe::Error(const Form& a, const Form& b) {
  try {
    if (by_elements_) return Distance(a_.Sample(a), b_.Sample(b));
  } catch (const opdiff::Error&) {
    by_elements_ = false;  // Measuring meets the same file, and reports it.
  }
  return Distance(StatisticsOf(a_.cell, a), StatisticsOf(b_.cell, b));
}

}  // namespace opdiff::shard
