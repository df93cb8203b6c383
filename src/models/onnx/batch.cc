#include "models/onnx/batch.h"

#include <algorithm>

#include "base/format.h"

namespace opdiff {
namespace {

// The runtime takes longer for each node of a larger model.
constexpr size_t kMostNodes = 256;

uint64_t WorkBytes(const OnnxRegion& region, const StoredValues& values) {
  uint64_t bytes = 0;
  const auto add = [&](const std::string& tensor) {
    if (const auto value = values.find(tensor); value != values.end()) bytes += value->second.bytes.size_bytes;
  };
  std::ranges::for_each(region.inputs, add);
  for (const OnnxNode* node : region.nodes) std::ranges::for_each(node->outputs, add);
  for (const OnnxWeight* weight : region.weights) bytes += weight->elements();
  return bytes;
}

void StoreComputed(std::span<RegionJob> jobs, OnnxRuntime& runtime) {
  std::vector<const Tensor*> tensors;
  for (const RegionJob& job : jobs) {
    for (const auto& [name, tensor] : job.computed) tensors.push_back(tensor.get());
  }
  if (tensors.empty()) return;
  const std::vector<StoredValue> stored = runtime.Store(tensors);
  auto next = stored.begin();
  for (RegionJob& job : jobs) {
    for (const auto& [name, tensor] : job.computed) job.stored[name] = *next++;
  }
}

}  // namespace

std::vector<std::vector<const OnnxRegion*>> Batches(std::span<const OnnxRegion* const> regions,
                                                    const StoredValues& values) {
  std::vector<std::vector<const OnnxRegion*>> batches;
  uint64_t bytes = 0;
  size_t nodes = 0;
  for (const OnnxRegion* region : regions) {
    const uint64_t own_bytes = TakesPrefix(*region) ? WorkBytes(*region, values) : kSmallRegionBytes;
    if (batches.empty() || bytes + own_bytes >= kSmallRegionBytes || nodes >= kMostNodes) {
      batches.emplace_back();
      bytes = nodes = 0;
    }
    batches.back().push_back(region);
    bytes += own_bytes;
    nodes += region->nodes.size();
  }
  return batches;
}

std::vector<std::optional<StoredValues>> BatchRunner::Run(std::vector<RegionJob> jobs) {
  std::vector<std::optional<StoredValues>> results(jobs.size());
  StoreComputed(jobs, runtime_);
  if (!jobs.empty()) RunOrDivide(jobs, results);
  return results;
}

void BatchRunner::RunOrDivide(std::span<const RegionJob> jobs, std::span<std::optional<StoredValues>> results) {
  if (!RejectionOf([&] { RunTogether(jobs, results); }) || jobs.size() == 1) return;
  const size_t half = jobs.size() / 2;
  RunOrDivide(jobs.first(half), results.first(half));
  RunOrDivide(jobs.subspan(half), results.subspan(half));
}

void BatchRunner::RunTogether(std::span<const RegionJob> jobs, std::span<std::optional<StoredValues>> results) {
  std::vector<PlacedRegion> parts;
  StoredValues inputs;
  std::vector<std::string> outputs;
  for (const RegionJob& job : jobs) {
    const std::string prefix = jobs.size() == 1 ? "" : Format("{}/", parts.size());
    parts.push_back({job.region, {.replaced = job.replaced}, prefix});
    for (const auto& [name, value] : job.stored) inputs[prefix + name] = value;
    for (const std::string& name : job.region->outputs) outputs.push_back(prefix + name);
  }
  const bool own_weights = std::ranges::all_of(jobs, [](const RegionJob& job) { return job.replaced.empty(); });
  if (!own_weights || !std::ranges::equal(jobs, loaded_, {}, &RegionJob::region)) {
    loaded_.clear();
    runtime_.Load(model_, parts, inputs);
    if (own_weights) std::ranges::transform(jobs, std::back_inserter(loaded_), &RegionJob::region);
  }
  const StoredValues values = runtime_.Run(inputs, outputs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    StoredValues& own = results[i].emplace();
    for (const std::string& name : jobs[i].region->outputs) own[name] = values.at(parts[i].prefix + name);
  }
}

}  // namespace opdiff
