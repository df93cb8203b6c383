#include "models/onnx/codes.h"

#include <algorithm>
#include <cmath>

#include "match/graph_match.h"
#include "models/numbers.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

const OnnxWeight* WeightAt(const OnnxGraph& graph, const OnnxNode& node, size_t input) {
  return input < node.inputs.size() ? graph.Weight(node.inputs[input]) : nullptr;
}

bool HoldsFloats(const OnnxWeight* weight) {
  return weight != nullptr && weight->type.dtype() && IsFloat(*weight->type.dtype());
}

bool IsCodeType(OnnxType type) {
  return type.dtype() && IsExact(*type.dtype()) && type.dtype() != DType::kBool && type.bits() <= 16;
}

// It takes rows from a table, which may hold codes that are decoded afterwards.
bool LooksUp(const OnnxNode& node) { return node.type == "Gather" || node.type == "Slice"; }

std::vector<double> NumbersOf(const OnnxWeight& weight) {
  return ReadNumbers<double>(*OpenWeight(weight), 0, weight.elements());
}

// The input that holds the scale of the output. Its zero point comes next.
std::optional<size_t> OutputScaleInput(const OnnxNode& node) {
  if (node.type == "QuantizeLinear") return 1;
  if (node.type == "QLinearConcat") return 0;
  if (node.type == "QGemm" || node.type == "QLinearWhere") return 7;
  if (!node.type.starts_with("QLinear")) return std::nullopt;
  return node.inputs.size() >= 7 ? 6 : 3;
}

// An integer product is scaled afterwards, by a constant that meets it in a Mul.
const OnnxWeight* LaterScales(const OnnxGraph& graph, const std::vector<const OnnxNode*>& nodes) {
  for (const OnnxNode* node : nodes) {
    const bool scales = node->type == "Mul" || node->type == "DequantizeLinear";
    for (size_t input = 0; scales && input < 2; ++input) {
      if (HoldsFloats(WeightAt(graph, *node, input))) return WeightAt(graph, *node, input);
    }
  }
  return nullptr;
}

void FindScales(const OnnxGraph& graph, const std::vector<const OnnxNode*>& nodes, size_t input, CodedWeight& weight) {
  const OnnxNode& node = *weight.reader;
  const bool scaled_later = node.type.ends_with("Integer") || LooksUp(node);
  for (size_t next = input + 1; !scaled_later && next < node.inputs.size(); ++next) {
    if (!HoldsFloats(WeightAt(graph, node, next)) || (node.type == "QAttention" && next < 4)) continue;
    weight.scales = WeightAt(graph, node, next);
    const bool both_scales_first = node.type == "MatMulIntegerToFloat";
    weight.zeros = WeightAt(graph, node, node.type == "QAttention" ? 7 : next + (both_scales_first ? 2 : 1));
    return;
  }
  weight.scales = LaterScales(graph, nodes);
  weight.zeros = WeightAt(graph, node, input + 2);
  for (const OnnxNode* later : nodes) {
    if (LooksUp(node) && later->type == "DequantizeLinear") weight.zeros = WeightAt(graph, *later, 2);
  }
}

// MatMulNBits keeps a [K, N] weight column by column, each in blocks that have a scale and a zero point.
TensorPtr DecodedBlocks(const CodedWeight& weight, bool steps) {
  const int64_t rows = weight.reader->Integer("K", 0);
  const int64_t columns = weight.reader->Integer("N", 0);
  const int64_t block = weight.reader->Integer("block_size", 0);
  if (block <= 0 || block > INT32_MAX || columns <= 0 || rows <= 0 || !CountElements({rows, columns})) return nullptr;
  const uint64_t blocks = (rows + block - 1) / block;
  const uint64_t column_bits = (blocks * block * weight.bits + 7) / 8 * 8;
  const uint64_t zero_bits = (blocks * weight.bits + 7) / 8 * 8;
  const bool float_zeros = HoldsFloats(weight.zeros);
  const bool zeros_fit =
      weight.zeros == nullptr || weight.zeros->elements() == columns * (float_zeros ? blocks : zero_bits / 8);
  if (weight.scales->elements() != columns * blocks || weight.codes->elements() != columns * column_bits / 8 ||
      !zeros_fit)
    return nullptr;
  const ByteRange codes = StoredBytes(*weight.codes);
  const std::vector<double> scales = NumbersOf(*weight.scales);
  const std::vector<double> zeros = weight.zeros == nullptr ? std::vector<double>() : NumbersOf(*weight.zeros);
  return Filled({rows, columns}, [=, bits = weight.bits](uint64_t first, std::span<double> out) {
    const uint64_t first_byte = first / columns * bits / 8;
    const uint64_t bytes = ((first + out.size() - 1) / columns * bits) / 8 + 1 - first_byte;
    const auto lane = [&](unsigned byte, uint64_t bit) { return (byte >> (bit % 8)) & ((1U << bits) - 1); };
    for (uint64_t start = 0; start < std::min<uint64_t>(columns, out.size()); ++start) {
      const uint64_t column = (first + start) % columns;
      const std::string stored =
          codes.source->ReadString(codes.offset_bytes + column * column_bits / 8 + first_byte, bytes);
      for (uint64_t at = start; at < out.size(); at += columns) {
        const uint64_t row = (first + at) / columns;
        const uint64_t place = column * blocks + row / block;
        const uint64_t zero_bit = column * zero_bits + row / block * bits;
        const double zero = zeros.empty() ? 1 << (bits - 1)
                            : float_zeros ? zeros[place]
                                          : lane(static_cast<unsigned>(zeros[zero_bit / 8]), zero_bit);
        const double code = lane(static_cast<uint8_t>(stored[row * bits / 8 - first_byte]), row * bits);
        out[at] = (steps ? 1 : code - zero) * scales[place];
      }
    }
  });
}

// The axis along which the scales lie, if there are several.
std::optional<size_t> ScaleAxis(const CodedWeight& weight) {
  const OnnxNode& node = *weight.reader;
  const auto rank = std::ssize(weight.codes->shape);
  int64_t axis = FamilyOf(node.type) == "Conv" || node.Integer("transB", 0) != 0 ? 0 : -1;
  if (node.type == "DequantizeLinear") axis = node.Integer("axis", 1);
  if (axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

std::optional<Grid> GridOf(const OnnxGraph& graph, const OnnxNode& node, OnnxType type,
                           const std::map<std::string, Grid>& known) {
  if (!IsCodeType(type) || node.inputs.empty()) return std::nullopt;
  const std::optional<size_t> input = OutputScaleInput(node);
  if (!input) {
    // What else takes codes and gives codes only moves or selects them.
    const auto same = known.find(node.inputs[0]);
    return same == known.end() || node.type == "Cast" ? std::nullopt : std::optional(same->second);
  }
  const OnnxWeight* scale = WeightAt(graph, node, *input);
  const OnnxWeight* zero = WeightAt(graph, node, *input + 1);
  const bool has_zero = *input + 1 < node.inputs.size() && !node.inputs[*input + 1].empty();
  if (!HoldsFloats(scale) || scale->elements() != 1 || (has_zero && (zero == nullptr || zero->elements() != 1)))
    return std::nullopt;
  const double levels = std::ldexp(1, type.bits());
  const double lowest = Info(*type.dtype()).kind == NumberKind::kSigned ? -levels / 2 : 0;
  const Grid grid{scale->name, NumbersOf(*scale)[0], has_zero ? NumbersOf(*zero)[0] : 0, lowest, lowest + levels - 1};
  return grid.step > 0 && std::isfinite(grid.step) ? std::optional(grid) : std::nullopt;
}

std::vector<CodedWeight> CodedWeights(const OnnxGraph& graph, const std::vector<const OnnxNode*>& nodes) {
  std::vector<CodedWeight> weights;
  for (const auto& [own_graph, node] : WithInnerNodes(graph, nodes)) {
    const bool decodes = node->type == "DequantizeLinear";
    for (size_t input = 0; input < node->inputs.size(); ++input) {
      const OnnxWeight* codes = WeightAt(*own_graph, *node, input);
      const OnnxGraph& holder = codes != nullptr ? *own_graph : graph;
      if (codes == nullptr) codes = WeightAt(graph, *node, input);
      if (codes == nullptr || codes->sparse) continue;
      const bool is_bias = decodes && input == 0 && codes->type.dtype() == DType::kInt32;
      // Zero points have the same types, but stand elsewhere.
      const bool is_operand = node->type.starts_with("QLinear") || node->type == "QGemm"      ? input == 0 || input == 3
                              : FamilyOf(node->type) == "Gather" || LooksUp(*node) || decodes ? input == 0
                              : FamilyOf(node->type) == "LSTM"                                ? input == 1 || input == 2
                                                                                              : input <= 1;
      const bool quantizes = decodes || LooksUp(*node) || FamilyOf(node->type) != node->type;
      if (!is_bias && !(IsCodeType(codes->type) && is_operand && quantizes)) continue;
      const int64_t bits = codes->type.packed() ? codes->type.bits() : node->Integer("bits", codes->type.bits());
      CodedWeight weight{node, codes, node->type == "MatMulNBits" && !node->Find("bits") ? 4 : static_cast<int>(bits)};
      FindScales(holder, nodes, input, weight);
      if (weight.bits >= 2 && weight.bits <= 32 && (weight.scales != nullptr || !LooksUp(*node)))
        weights.push_back(weight);
    }
  }
  return weights;
}

TensorPtr Decoded(const CodedWeight& weight, bool steps) {
  if (weight.scales == nullptr || weight.codes->elements() == 0) return nullptr;
  if (weight.reader->type == "MatMulNBits") return DecodedBlocks(weight, steps);
  const std::vector<double> scales = NumbersOf(*weight.scales);
  std::vector<double> zeros = weight.zeros == nullptr ? std::vector<double>{0} : NumbersOf(*weight.zeros);
  if (zeros.size() == 1) zeros.resize(scales.size(), zeros[0]);
  const std::optional<size_t> axis = ScaleAxis(weight);
  const Shape& shape = weight.codes->shape;
  const uint64_t inner = axis ? RowMajorStrides(shape)[*axis] : 1;
  const uint64_t length = axis ? shape[*axis] : 1;
  const uint64_t block = std::clamp<int64_t>(weight.reader->Integer("block_size", 0), 0, INT32_MAX);
  const uint64_t blocks = block == 0 ? 0 : (length + block - 1) / block;
  const bool fits = block > 0 ? scales.size() == weight.codes->elements() / length * blocks
                              : scales.size() == 1 || scales.size() == length;
  if (!fits || zeros.size() != scales.size()) return nullptr;
  const auto decode = [steps](double code, double zero, double scale) { return (steps ? 1 : code - zero) * scale; };
  if (scales.size() == 1) {
    return Mapped(OpenWeight(*weight.codes),
                  [=, zero = zeros[0], scale = scales[0]](uint64_t, double code) { return decode(code, zero, scale); });
  }
  return Mapped(OpenWeight(*weight.codes), [=](uint64_t at, double code) {
    const uint64_t along = at / inner % length;
    const uint64_t place = block > 0 ? (at / inner / length * blocks + along / block) * inner + at % inner : along;
    return decode(code, zeros[place], scales[place]);
  });
}

bool QuantizesOnTheFly(const OnnxNode& node) {
  constexpr int64_t kInt8Arithmetic = 4;
  return node.type.starts_with("DynamicQuantize") ||
         (node.Integer("accuracy_level", 0) == kInt8Arithmetic && node.Integer("bits", 4) == 8);
}

}  // namespace opdiff
