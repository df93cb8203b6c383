#include "weights/idle.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "opdiff/error.h"
#include "run/saved.h"
#include "tensor/blocks.h"
#include "weights/llama_cpp.h"

namespace opdiff::weights {
namespace {

std::string_view LastPart(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::set<std::string> FormatsOf(const Run& run) {
  std::set<std::string> formats;
  for (const SavedTensors::Entry& entry : run.saved->entries) {
    if (entry.quantized) formats.insert(entry.quantized->format().name);
  }
  return formats;
}

bool IsZero(const Run& run, const Value& value) try {
  return !AnyBlock<float>(*run.open(value), [](uint64_t, const std::vector<float>& numbers) {
    return std::ranges::count(numbers, 0.0F) < std::ssize(numbers);
  });
} catch (const Error&) {
  return false;  // It stays a gap.
}

void Excuse(const Pairing& pairing, const Operator* OpPair::*side, const Run& other, Run& own) {
  std::set<std::string_view> kept;
  for (const Operator& op : other.ops) kept.insert(LastPart(op.name));
  const std::set<std::string> formats = FormatsOf(own);
  const bool is_same_format = !formats.empty() && formats == FormatsOf(other);
  auto saved = std::make_shared<SavedTensors>(*own.saved);
  for (const OpPair& pair : pairing.ops) {
    if (pair.Paired() || pair.*side == nullptr) continue;
    const Value& value = (pair.*side)->values[0];
    SavedTensors::Entry& entry = saved->entries[value.op];
    if (!entry.is_tensor) continue;
    const std::string_view last = LastPart((pair.*side)->name);
    // Engines compute these as they run, or have no use for them.
    const bool is_mask = last == "masked_bias" || (last == "bias" && value.shape().size() == 4);
    const bool is_buffer = IsOneOf(last, {"num_batches_tracked", "position_ids"}) ||
                           (last == "inv_freq" && !ArchitectureOf(other).empty());
    // Only another format can do without the scales of activations. Quantizers give each layer a bias, if only of
    // zeros.
    entry.optional = (entry.optional && !is_same_format) || (is_buffer && !kept.contains(last)) ||
                     (is_mask && !ArchitectureOf(other).empty()) ||
                     (last.ends_with("bias") && (side == &OpPair::target || !formats.empty()) && IsZero(own, value));
  }
  own.saved = std::move(saved);
}

}  // namespace

void ExcuseIdleTensors(MeasuredRuns& runs) {
  if (std::ranges::all_of(runs.pairing.ops, &OpPair::Paired)) return;
  Excuse(runs.pairing, &OpPair::target, runs.golden, runs.target);
  Excuse(runs.pairing, &OpPair::golden, runs.target, runs.golden);
}

}  // namespace opdiff::weights
