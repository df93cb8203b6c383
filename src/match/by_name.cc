#include "match/by_name.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

namespace opdiff {
namespace {

bool PairsInOrder(const Operator& op) { return op.phase == Phase::kBackward && op.kind != OpKind::kSaved; }
std::string_view KeyOf(const Operator& op) { return PairsInOrder(op) ? op.stem : op.name; }

// A file with one bare tensor has no name to go by.
bool IsBareTensor(const Run& run) { return run.saved_by_hand && run.ops[0].name == "tensor"; }

}  // namespace

Pairing PairByName(const Run& target, const Run& golden) {
  std::vector<Partner> partners(target.ops.size());
  // Most runs have the same names in the same order, which needs no table.
  uint32_t same = 0;
  for (; same < std::min(target.ops.size(), golden.ops.size()) && target.ops[same].name == golden.ops[same].name;
       ++same) {
    partners[same] = {same, PairReason::kName};
  }
  if (same == 0 && target.ops.size() == 1 && golden.ops.size() == 1 && (IsBareTensor(target) || IsBareTensor(golden))) {
    partners[0] = {0, PairReason::kOnlyTensor};
    return PairValues(target, golden, partners);
  }

  // For each key, a queue of the golden operators that have it, linked through `next`.
  std::array<std::unordered_map<std::string_view, uint32_t>, 2> first;
  std::vector<uint32_t> next(golden.ops.size());
  for (auto index = static_cast<uint32_t>(golden.ops.size()); index-- > same;) {
    const Operator& op = golden.ops[index];
    next[index] = std::exchange(first[PairsInOrder(op) ? 1 : 0].try_emplace(KeyOf(op), kNoIndex).first->second, index);
  }
  for (size_t index = same; index < target.ops.size(); ++index) {
    const Operator& op = target.ops[index];
    auto& queues = first[PairsInOrder(op) ? 1 : 0];
    const auto queue = queues.find(KeyOf(op));
    if (queue == queues.end() || queue->second == kNoIndex) continue;
    const uint32_t partner = std::exchange(queue->second, next[queue->second]);
    partners[index] = {partner, golden.ops[partner].name == op.name ? PairReason::kName : PairReason::kOrder};
  }
  return PairValues(target, golden, partners);
}

}  // namespace opdiff
