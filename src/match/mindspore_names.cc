#include "match/mindspore_names.h"

#include <utility>

#include "base/text.h"

namespace opdiff {
namespace {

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

}  // namespace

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

}  // namespace opdiff
