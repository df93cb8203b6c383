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

std::string_view CommonStart(const Run& run) {
  std::string_view start = run.ops.empty() ? "" : run.ops[0].name;
  for (const Operator& op : run.ops) start = {start.begin(), std::ranges::mismatch(start, op.name).in1};
  return start;
}

using Links = std::vector<std::pair<uint32_t, uint32_t>>;

// Indices in `longer` and `shorter`, for the prefix that pairs most.
Links LinksWithoutPrefix(const Run& longer, const Run& shorter) {
  // A hostile key may have any number of dots, and each try reads all names.
  constexpr int kMostParts = 8;
  const std::string_view start = CommonStart(longer);
  Links best;
  size_t dot = start.find('.');
  for (int part = 0; part < kMostParts && dot != std::string_view::npos; ++part, dot = start.find('.', dot + 1)) {
    std::unordered_map<std::string_view, uint32_t> free;
    for (uint32_t index = 0; index < shorter.ops.size(); ++index) free.emplace(shorter.ops[index].name, index);
    Links links;
    for (uint32_t index = 0; index < longer.ops.size(); ++index) {
      if (auto found = free.extract(longer.ops[index].name.substr(dot + 1))) links.emplace_back(index, found.mapped());
    }
    if (links.size() > best.size()) best = std::move(links);
  }
  return best;
}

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

Pairing PairSavedTensors(const Run& target, const Run& golden) {
  Pairing pairing = PairByName(target, golden);
  if (std::ranges::any_of(pairing.ops, &OpPair::Whole)) return pairing;
  const Links forward = LinksWithoutPrefix(target, golden);
  const Links backward = LinksWithoutPrefix(golden, target);
  std::vector<Partner> partners(target.ops.size());
  if (forward.size() >= backward.size()) {
    for (const auto& [own, other] : forward) partners[own] = {other, PairReason::kName};
  } else {
    for (const auto& [other, own] : backward) partners[own] = {other, PairReason::kName};
  }
  return PairValues(target, golden, partners);
}

}  // namespace opdiff
