#include "match/by_name.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/text.h"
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
    if (!single.is_tensor || IsOptimizerState(single.key)) continue;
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

using Synonym = std::pair<std::string_view, std::string_view>;

constexpr Synonym kApis[] = {{"Functional.bidense", "Functional.bilinear"},
                             {"Functional.dense", "Functional.linear"},
                             {"Functional.equal", "Torch.eq"},
                             {"Functional.swapaxes", "Torch.transpose"},
                             {"Tensor.asnumpy", "Tensor.numpy"},
                             {"Tensor.cauchy", "Tensor.cauchy_"},
                             {"Tensor.equal", "Tensor.eq"},
                             {"Tensor.fill_diagonal", "Tensor.fill_diagonal_"},
                             {"Tensor.gather_elements", "Tensor.gather"},
                             {"Tensor.swapaxes", "Tensor.transpose"}};

constexpr Synonym kSlots[] = {{"gamma", "weight"},
                              {"beta", "bias"},
                              {"embedding_table", "weight"},
                              {"moving_mean", "running_mean"},
                              {"moving_variance", "running_var"},
                              {"axis", "dim"},
                              {"keep_dims", "keepdim"},
                              {"keepdims", "keepdim"}};

// Functional.x is Torch.x for these. The gaps (cos, log, sqrt) are msprobe's too, and its tables must not change.
constexpr std::string_view kTorchFunctions =
    " abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv angle arange arccos arccosh arcsinh arctan "
    "arctanh argmax asin asinh atan atan2 atanh baddbmm bartlett_window bincount bitwise_and bitwise_or bitwise_xor "
    "blackman_window ceil cholesky_solve clamp clip column_stack conj cosh cross cumprod diag_embed diagflat "
    "diagonal digamma dist div divide einsum erf erfc exp exp2 expm1 eye flip fliplr flipud floor_divide fmax fmod "
    "full full_like gcd geqrf greater greater_equal hamming_window hann_window heaviside histc hsplit hstack hypot "
    "i0 igamma igammac imag inner inverse is_nonzero is_tensor isinf isneginf isposinf isreal kaiser_window kron "
    "lcm lerp log1p logaddexp logaddexp2 logdet logical_and logical_not logical_or logical_xor logit logspace lt "
    "lu_solve lu_unpack masked_select matmul mm moveaxis movedim msort mul multiply nan_to_num nansum neg negative "
    "nextafter nonzero not_equal numel ones_like orgqr outer permute polar pow rand rand_like randn randn_like "
    "ravel real reciprocal remainder reshape roll rot90 round row_stack rsqrt searchsorted sgn sign signbit sin "
    "sinc sinh slogdet square subtract sum swapdims t tan topk trace trapz tril tril_indices triu_indices "
    "true_divide trunc unbind unsqueeze vander view_as_real vsplit where xlogy zeros_like ";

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

bool IsOptimizerState(std::string_view key) {
  const std::vector<std::string_view> parts = Split(key, '.');
  const auto optimizer =
      std::ranges::find_if(parts, [](std::string_view part) { return part == "opt" || part.starts_with("optim"); });
  return std::any_of(optimizer, parts.end(), [](std::string_view part) {
    return IsOneOf(part, {"state", "param_groups"});
  });
}

bool IsPyTorch(const Run& run) {
  for (const Operator& op : run.ops) {
    for (const Value& value : op.values) {
      if (value.IsTensor()) return value.signature->dtype_name.starts_with("torch.");
    }
  }
  return false;
}

std::string PyTorchApi(std::string_view api) {
  for (const auto& [mindspore, pytorch] : kApis) {
    if (api == mindspore) return std::string(pytorch);
  }
  const size_t dot = api.find('.');
  if (dot == std::string_view::npos) return std::string(api);
  const std::string_view family = api.substr(0, dot);
  const std::string function(api.substr(dot + 1));
  if (family == "MintFunctional") return "Functional." + function;
  const bool in_torch = family == "Mint" || (family == "Functional" && Contains(kTorchFunctions, ' ' + function + ' '));
  return in_torch ? "Torch." + function : std::string(api);
}

std::string_view PyTorchSlot(std::string_view slot) {
  for (const auto& [mindspore, pytorch] : kSlots) {
    if (slot == mindspore) return pytorch;
  }
  return slot;
}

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
