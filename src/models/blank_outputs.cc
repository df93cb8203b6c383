#include "models/blank_outputs.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "tensor/blocks.h"

namespace opdiff {
namespace {

bool HoldsFinite(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) return tensor.elements() > 0;
  return AnyBlock<double>(tensor, [](uint64_t, const std::vector<double>& numbers) {
    return std::ranges::any_of(numbers, [](double number) { return std::isfinite(number); });
  });
}

}  // namespace

void BlankOutputs::Add(const std::string& name, const Tensor& golden) {
  bool& filled = filled_[name];
  filled = filled || HoldsFinite(golden);
}

void BlankOutputs::Report(bool all, const std::string& golden, std::vector<std::string>& messages) const {
  std::vector<std::string> names;
  for (const auto& [name, filled] : filled_) {
    if (!filled) names.push_back(name);
  }
  if (names.empty() || all != (names.size() == filled_.size())) return;
  messages.push_back(Format(
      "{}: these inputs leave no finite number in {}, so no fault can show there; give real inputs with --input-data",
      golden, Listed(names)));
}

std::vector<std::string> BlankOutputs::WithGap(std::vector<std::string> gaps, const std::string& golden) const {
  Report(/*all=*/true, golden, gaps);
  return gaps;
}

std::vector<std::string> BlankOutputs::WithWarning(std::vector<std::string> warnings, const std::string& golden) const {
  Report(/*all=*/false, golden, warnings);
  return warnings;
}

}  // namespace opdiff
