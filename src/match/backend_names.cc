#include "match/backend_names.h"

#include <algorithm>
#include <map>

namespace opdiff {
namespace {

// A node whose twin has another name, and another word for one of its inputs.
struct Twin {
  std::string_view npu;
  std::string_view other;
  std::string_view npu_slot;
  std::string_view other_slot;
};

constexpr Twin kTwins[] = {
    {"NativeBatchNormBackward", "CudnnBatchNormBackward", "eps", "epsilon"},
    {"NpuConvolutionBackward", "CudnnConvolutionBackward", "input", "self"},
    {"NpuConvolutionBackward", "ThnnConvDepthwise2DBackward", "input", "self"},
};

// What an NPU would call the node; empty for one that is no other backend's own.
std::string NpuName(std::string_view stem) {
  const Twin* twin = std::ranges::find(kTwins, stem, &Twin::other);
  if (twin != std::end(kTwins)) return std::string(twin->npu);
  for (const std::string_view backend : {"Cudnn", "Thnn"}) {
    if (stem.starts_with(backend)) return "Npu" + std::string(stem.substr(backend.size()));
  }
  return "";
}

std::vector<Partner> FindPartners(const Run& target, const Run& golden,
                                  const std::function<bool(size_t, size_t)>& allowed) {
  using Executions = std::map<std::string, std::vector<uint32_t>, std::less<>>;
  Executions by_name;
  Executions by_npu_name;
  for (uint32_t index = 0; index < golden.ops.size(); ++index) {
    by_name[std::string(golden.ops[index].stem)].push_back(index);
    by_npu_name[NpuName(golden.ops[index].stem)].push_back(index);
  }
  std::vector<Partner> partners(target.ops.size());
  std::vector<bool> taken(golden.ops.size());
  const auto pair_within = [&](const Executions& executions, PairReason reason) {
    for (size_t index = 0; index < partners.size(); ++index) {
      const Operator& op = target.ops[index];
      const auto found = executions.find(op.stem);
      if (partners[index].golden != kNoIndex || found == executions.end() || op.call >= std::ssize(found->second))
        continue;
      const uint32_t partner = found->second[op.call];
      if (taken[partner] || (allowed && !allowed(index, partner))) continue;
      partners[index] = {partner, reason};
      taken[partner] = true;
    }
  };
  pair_within(by_name, PairReason::kName);
  pair_within(by_npu_name, PairReason::kOrder);
  return partners;
}

// Joins the two halves of a pair whose slots are spelt differently.
void JoinSlots(const Twin& twin, std::vector<ValuePair>& pairs) {
  const auto target = std::ranges::find_if(pairs, [&](const ValuePair& pair) {
    return pair.golden == nullptr && pair.target->role == Role::kInput && pair.target->slot == twin.npu_slot;
  });
  const auto golden = std::ranges::find_if(pairs, [&](const ValuePair& pair) {
    return pair.target == nullptr && pair.golden->role == Role::kInput && pair.golden->slot == twin.other_slot;
  });
  if (target == pairs.end() || golden == pairs.end()) return;
  target->golden = golden->golden;
  pairs.erase(golden);
}

}  // namespace

Pairing PairAcrossBackends(const Run& target, const Run& golden, const std::function<bool(size_t, size_t)>& allowed) {
  Pairing pairing = PairValues(target, golden, FindPartners(target, golden, allowed));
  std::vector<ValuePair> values;
  for (OpPair& op : pairing.ops) {
    std::vector<ValuePair> pairs(pairing.ValuesOf(op).begin(), pairing.ValuesOf(op).end());
    const Twin* twin = op.Paired() ? std::ranges::find(kTwins, op.target->stem, &Twin::npu) : std::end(kTwins);
    if (twin != std::end(kTwins)) JoinSlots(*twin, pairs);
    op.first_value = static_cast<uint32_t>(values.size());
    op.value_count = static_cast<uint32_t>(pairs.size());
    values.insert(values.end(), pairs.begin(), pairs.end());
  }
  pairing.values = std::move(values);
  return pairing;
}

}  // namespace opdiff
