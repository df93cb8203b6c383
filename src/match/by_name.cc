#include "match/by_name.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "run/saved.h"

namespace opdiff {
namespace {

bool PairsInOrder(const Operator& op) { return op.phase == Phase::kBackward && op.kind != OpKind::kSaved; }
std::string_view KeyOf(const Operator& op) { return PairsInOrder(op) ? op.stem : op.name; }

// A file with one bare tensor has no name to go by.
bool IsBareTensor(const Run& run) { return run.saved_by_hand && run.ops.size() == 1 && run.ops[0].name == "tensor"; }

// kNoIndex unless the run has just one tensor, beside any numbers and texts.
uint32_t OnlyTensor(const Run& run) {
  if (run.ops.size() == 1) return 0;
  uint32_t only = kNoIndex;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    if (IsSavedTensor(run, index) && std::exchange(only, index) != kNoIndex) return kNoIndex;
  }
  return only;
}

// torch.compile, DistributedDataParallel, activation checkpointing, FSDP and Lightning each keep the module that they
// wrap under one of these names, and may wrap any layer.
std::string Unwrapped(std::string_view key) {
  constexpr std::string_view kWrappers[] = {
      "_orig_mod", "module", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_fpw_module", "_forward_module"};
  std::string plain;
  for (size_t dot = key.find('.'); dot != std::string_view::npos; key.remove_prefix(dot + 1), dot = key.find('.')) {
    if (std::ranges::count(kWrappers, key.substr(0, dot)) == 0) plain += key.substr(0, dot + 1);
  }
  return plain += key;
}

// A saved value that has no partner yet.
struct Single {
  uint32_t op;
  std::string key;
  bool is_tensor;
};

std::string_view CommonStart(const std::vector<Single>& singles) {
  std::optional<std::string_view> start;
  for (const Single& single : singles) {
    if (!single.is_tensor) continue;
    start = start ? std::string_view(start->begin(), std::ranges::mismatch(*start, single.key).in1) : single.key;
  }
  return start.value_or("");
}

struct Links {
  std::vector<std::pair<uint32_t, uint32_t>> ops;  // The first is in `longer`, and the second in `shorter`.
  size_t tensors = 0;
};

// Pairs keys once `longer` has dropped the prefix. A key that lacks it, as an epoch's does, stays whole.
Links LinksWithout(std::string_view prefix, const std::vector<Single>& longer, const std::vector<Single>& shorter) {
  std::unordered_map<std::string_view, uint32_t> free;
  for (const Single& single : shorter) free.emplace(single.key, single.op);
  Links links;
  for (const Single& single : longer) {
    const std::string_view key = single.key;
    if (auto found = free.extract(key.substr(key.starts_with(prefix) ? prefix.size() : 0))) {
      links.ops.emplace_back(single.op, found.mapped());
      links.tensors += single.is_tensor ? 1 : 0;
    }
  }
  return links;
}

// Tries each prefix that all tensors of `longer` share, and returns the links of the one that pairs most.
Links LinksWithoutPrefix(const std::vector<Single>& longer, const std::vector<Single>& shorter) {
  // A hostile key may have any number of dots, and each try reads all names.
  constexpr int kMostParts = 8;
  const std::string_view start = CommonStart(longer);
  Links best;
  size_t dot = start.find('.');
  for (int part = 0; part < kMostParts && dot != std::string_view::npos; ++part, dot = start.find('.', dot + 1)) {
    Links links = LinksWithout(start.substr(0, dot + 1), longer, shorter);
    if (links.tensors > best.tensors) best = std::move(links);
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
  if (same == 0 && (IsBareTensor(target) || IsBareTensor(golden)) && OnlyTensor(target) != kNoIndex &&
      OnlyTensor(golden) != kNoIndex) {
    partners[OnlyTensor(target)] = {OnlyTensor(golden), PairReason::kOnlyTensor};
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
  std::vector<Partner> partners(target.ops.size());
  std::vector<Single> own;
  std::vector<Single> other;
  bool tensors_pair = false;
  for (const OpPair& op : pairing.ops) {
    const Run& run = op.target != nullptr ? target : golden;
    const auto index = static_cast<uint32_t>(&op.Either() - run.ops.data());
    if (op.Paired()) {
      partners[index] = {static_cast<uint32_t>(op.golden - golden.ops.data()), op.reason};
      tensors_pair = tensors_pair || IsSavedTensor(run, index);
    } else {
      (&run == &target ? own : other).push_back({index, Unwrapped(op.Either().name), IsSavedTensor(run, index)});
    }
  }
  if (own.empty() || other.empty()) return pairing;
  Links forward = LinksWithout("", own, other);
  Links backward;
  if (!tensors_pair && forward.tensors == 0) {
    if (Links links = LinksWithoutPrefix(own, other); links.tensors > 0) forward = std::move(links);
    backward = LinksWithoutPrefix(other, own);
  }
  if (forward.tensors >= backward.tensors) {
    for (const auto& [in_target, in_golden] : forward.ops) partners[in_target] = {in_golden, PairReason::kName};
  } else {
    for (const auto& [in_golden, in_target] : backward.ops) partners[in_target] = {in_golden, PairReason::kName};
  }
  return PairValues(target, golden, partners);
}

}  // namespace opdiff
