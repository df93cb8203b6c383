#include "diagnose/graph/response.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "match/op_type.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

double SampledRms(const Tensor& tensor) {
  constexpr uint64_t kPieces = 32;
  constexpr uint64_t kPieceElements = 2048;
  const uint64_t stride = std::max(kPieceElements, tensor.elements() / kPieces);
  double squares = 0;
  double count = 0;
  for (uint64_t first = 0; first < tensor.elements(); first += stride) {
    for (const double x : ReadNumbers<double>(tensor, first, std::min(kPieceElements, tensor.elements() - first))) {
      squares += x * x;
      count += 1;
    }
  }
  return std::sqrt(squares / count);
}

// The layouts are not known here, but the channels are at an end of the weights, and second or last in the output.
int64_t OutputChannels(const Shape& weights, const Shape& output) {
  int64_t channels = std::max(weights.front(), weights.back());
  for (const int64_t size : {weights.front(), weights.back()}) {
    const bool in_output = size == output.back() || (output.size() > 2 && size == output[1]);
    if (in_output && size > 1) channels = std::min(channels, size);
  }
  return channels;
}

}  // namespace

Response ResponseOf(const Operator& op) {
  const std::string type = PlainType(op.type);
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return Contains(type, part); });
  };
  if (has({"conv", "matmul", "gemm", "fullyconnection", "innerproduct"})) return Response::kProduct;
  if (has({"quant"}) && !has({"dequant", "antiquant"})) return Response::kQuantizing;
  if (has({"batchnorm", "bninfer", "layernorm", "instancenorm", "groupnorm"})) return Response::kCentring;
  if (has({"nonzero", "nonmaxsuppression", "nms", "unique", "compress"})) return Response::kSelecting;
  if (type == "exp" || type.starts_with("softmax")) return Response::kExponential;
  const bool additive = has({"add", "sub", "eltwise", "relu", "gelu", "swish", "silu", "tanh", "sigmoid", "clip",
                             "clamp", "pool", "reduce", "slice", "split", "gather", "logsoftmax", "sin", "cos"});
  return additive ? Response::kAdditive : Response::kRelative;
}

double GainOfWeights(const Run& run, const Operator& op) {
  const Value* output = FirstTensor(op, Role::kOutput);
  const auto weights = std::find_if(op.values.begin(), op.values.end(), [](const Value& value) {
    return value.role == Role::kParameter && value.shape().size() >= 2 && value.elements() > 0 && !value.file.empty() &&
           value.dtype() && IsFloat(*value.dtype());
  });
  if (weights == op.values.end() || output == nullptr || output->shape().empty()) return 0;
  try {
    const double terms = static_cast<double>(weights->elements()) /
                         static_cast<double>(OutputChannels(weights->shape(), output->shape()));
    const double gain = SampledRms(*run.open(*weights)) * std::sqrt(terms);
    return std::isfinite(gain) ? gain : 0;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace opdiff
