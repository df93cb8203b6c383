#include "formats/quantized/schemes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "formats/quantized/packed.h"
#include "formats/text/metadata.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/read_ahead.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

constexpr int64_t kMostColumns = 1 << 20;

// The parts of a weight do not have the layout that their names suggest.
struct Misfit {};

void Require(bool holds) {
  if (!holds) throw Misfit();
}

int64_t CeilOf(int64_t count, int64_t size) { return (count + size - 1) / size; }

// The tensors whose names start alike, as `q_proj.qweight` and `q_proj.scales` do.
class Parts {
 public:
  using Index = std::unordered_map<std::string_view, NamedTensor*>;

  Parts(const Index& index, std::string stem, const Metadata& config)
      : index_(index), stem_(std::move(stem)), config_(config) {}

  // It returns null if there is none. A part that is found is used up, once the weight is made.
  TensorPtr Find(std::string_view suffix) {
    const auto found = index_.find(stem_ + std::string(suffix));
    if (found == index_.end() || !found->second->tensor) return nullptr;
    Require(!IsComplex(found->second->tensor->dtype()) && found->second->tensor->elements() > 0);
    used_.push_back(found->second);
    return found->second->tensor;
  }

  TensorPtr Get(std::string_view suffix, size_t axes = 0) {
    TensorPtr tensor = Find(suffix);
    Require(tensor && (axes == 0 || tensor->shape().size() == axes));
    return tensor;
  }

  float Number(std::string_view suffix) {
    const TensorPtr tensor = Get(suffix);
    Require(tensor->elements() == 1);
    return ReadNumbers<float>(*tensor, 0, 1)[0];
  }

  bool Has(std::string_view suffix) const { return index_.contains(stem_ + std::string(suffix)); }
  std::string Setting(std::string_view key) const {
    return std::string(Lookup(config_, Format("quantization_config.{}", key)));
  }
  int64_t Count(std::string_view key) const { return ParseCount(Setting(key)).value_or(0); }
  const std::vector<NamedTensor*>& used() const { return used_; }

  TensorPtr bias;  // A scheme sets it if the bias is coded too.

 private:
  const Index& index_;
  std::string stem_;
  const Metadata& config_;
  std::vector<NamedTensor*> used_;
};

TensorPtr Transposed(const TensorPtr& matrix) { return WithReadAhead(Permuted(matrix, {1, 0})); }

// The size of each of `count` blocks along an axis, of which the last may be smaller.
int64_t BlockSize(int64_t size, int64_t count, int64_t stated) {
  const auto round = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(CeilOf(size, count))));
  for (const int64_t block : {count == 1 ? size : stated, round, size / count}) {
    if (block > 0 && block <= kMostColumns * kMostColumns && CeilOf(size, block) == count) return block;
  }
  throw Misfit();
}

// The shape of the scales tells whether they are for each matrix, row, group or block. Bytes are powers of two.
PackedMatrices Scaled(const TensorPtr& codes, const TensorPtr& scales, int64_t stated_rows, int64_t stated_columns) {
  const Shape& shape = codes->shape();
  Require(shape.size() >= 2 && (IsFloat(scales->dtype()) || scales->dtype() == DType::kUInt8));
  PackedMatrices matrices{
      .shape = shape,
      .codes = codes,
      .rows = shape[shape.size() - 2],
      .columns = shape.back(),
      .scales = scales->dtype() == DType::kUInt8 ? Reinterpreted(scales, DType::kFloat8E8M0FNU) : scales};
  Shape blocks = scales->shape();
  if (scales->elements() == 1) {
    matrices.rows = static_cast<int64_t>(codes->elements()) / matrices.columns;
    blocks = {1, 1};
  } else {
    Require(blocks.size() <= shape.size());
    blocks.resize(shape.size(), 1);
    Require(std::equal(shape.begin(), shape.end() - 2, blocks.begin()));
  }
  matrices.block_rows = BlockSize(matrices.rows, blocks[blocks.size() - 2], stated_rows);
  matrices.block_columns = BlockSize(matrices.columns, blocks.back(), stated_columns);
  return matrices;
}

void SetZeros(const TensorPtr& zeros, PackedMatrices& matrices) {
  Require(!zeros || zeros->elements() == 1 || SameSqueezed(zeros->shape(), matrices.scales->shape()));
  matrices.zeros = zeros;
}

// A quantizer that takes the columns by their importance lists the group of each.
void SetGroups(const TensorPtr& listed, PackedMatrices& matrices) {
  if (!listed) return;
  const int64_t groups = CeilOf(matrices.columns, matrices.block_columns);
  Require(listed->shape() == Shape{matrices.columns} && matrices.columns <= kMostColumns && groups <= UINT16_MAX);
  const std::vector<float> numbers = ReadNumbers<float>(*listed, 0, listed->elements());
  if (std::ranges::all_of(numbers, [](float group) { return group == -1; })) return;
  bool in_order = true;
  for (const float group : numbers) {
    Require(group >= 0 && group < static_cast<float>(groups));
    in_order = in_order && static_cast<int64_t>(group) == std::ssize(matrices.groups) / matrices.block_columns;
    matrices.groups.push_back(static_cast<uint16_t>(group));
  }
  if (in_order) matrices.groups = {};
}

TensorPtr Words(Parts& parts, std::string_view suffix) {
  TensorPtr words = parts.Get(suffix, 2);
  Require(words->dtype() == DType::kInt32 && words->elements() < kMostColumns * kMostColumns / 32);
  return words;
}

// Symmetric weights have one zero point for all their groups.
bool HasSeveralZeros(const PackedMatrices& matrices) {
  constexpr uint64_t kLookedAt = 256;
  if (!matrices.zeros) return false;
  const auto zeros = ReadNumbers<float>(*matrices.zeros, 0, std::min(kLookedAt, matrices.zeros->elements()));
  return std::ranges::count(zeros, zeros[0]) < std::ssize(zeros);
}

// GPTQ's and AWQ's kernels take all of this from the configuration, and ignore the tensors that it has no use for.
Metadata NeedsOf(const PackedMatrices& matrices, std::string_view method, int bits, const Parts& parts) {
  Metadata needs = {{"bits", Format("{}", bits)}};
  if (IsOneOf(parts.Setting("quant_method"), {"gptq", "awq"})) needs["quant_method"] = method;
  if (matrices.block_columns < matrices.columns) needs["group_size"] = Format("{}", matrices.block_columns);
  if (!matrices.groups.empty()) needs["desc_act"] = "true";
  if (HasSeveralZeros(matrices)) needs.insert({{"sym", "false"}, {"zero_point", "true"}});
  return needs;
}

// AWQ and GPTQ use the same names. Both store the matrix as [in, out]; AWQ packs along `out`, and GPTQ along `in`.
QuantizedPtr AwqOrGptq(Parts& parts) {
  const TensorPtr codes = Words(parts, "qweight");
  const TensorPtr zeros = Words(parts, "qzeros");
  const TensorPtr scales = parts.Get("scales", 2);
  const int64_t outputs = scales->shape()[1];
  const auto bits = static_cast<int>(std::min<int64_t>(32 * zeros->shape()[1] / outputs, 9));
  Require(bits >= 2 && bits <= 8 && zeros->shape()[0] == scales->shape()[0]);
  if (codes->shape()[1] != outputs) {
    Require(bits == 4 && 8 * codes->shape()[1] == outputs &&
            IsOneOf(Lowercase(parts.Setting("version")), {"", "gemm"}));
    PackedMatrices matrices =
        Scaled(UnpackedAwqRows(Transposed(codes)), Transposed(scales), 1, parts.Count("group_size"));
    SetZeros(UnpackedAwqRows(Transposed(zeros)), matrices);
    return MakeQuantized(matrices, {.name = "awq int4", .bits = bits, .needs = NeedsOf(matrices, "awq", bits, parts)});
  }
  const std::string layout = parts.Setting("checkpoint_format");
  Require(IsOneOf(layout, {"", "gptq", "gptq_v2"}));
  PackedMatrices matrices = Scaled(UnpackedColumns(Transposed(codes), bits, 32 * codes->shape()[0] / bits),
                                   Transposed(scales), 1, parts.Count("group_size"));
  SetZeros(Transposed(UnpackedColumns(zeros, bits, outputs)), matrices);
  SetGroups(parts.Find("g_idx"), matrices);
  matrices.zero = layout == "gptq_v2" ? 0 : 1;
  matrices.zero_bits = bits;
  return MakeQuantized(
      matrices, {.name = Format("gptq int{}", bits), .bits = bits, .needs = NeedsOf(matrices, "gptq", bits, parts)});
}

// Two four-bit floats share a byte. With a global scale they are NVFP4, and without one MXFP4.
QuantizedPtr Float4(const TensorPtr& bytes, const TensorPtr& scales, std::optional<float> global_scale,
                    bool transposed = false) {
  Require(bytes->dtype() == DType::kUInt8 && !bytes->shape().empty() &&
          bytes->elements() < kMostColumns * kMostColumns / 2);
  return MakeQuantized(Scaled(UnpackedColumns(bytes, 4, 2 * bytes->shape().back()), scales, 1, global_scale ? 16 : 32),
                       {.name = global_scale ? "nvfp4" : "mxfp4",
                        .bits = 4,
                        .levels = Float4Levels(),
                        .transposed = transposed,
                        .global_scale = global_scale.value_or(1)});
}

QuantizedPtr CompressedTensors(Parts& parts) {
  const TensorPtr scales = parts.Get("weight_scale");
  if (const TensorPtr bytes = parts.Get("weight_packed"); bytes->dtype() == DType::kUInt8) {
    parts.Find("weight_shape");
    return Float4(
        bytes, scales,
        parts.Has("weight_global_scale") ? std::optional(1 / parts.Number("weight_global_scale")) : std::nullopt);
  }
  const TensorPtr words = Words(parts, "weight_packed");
  const TensorPtr shape = parts.Get("weight_shape");
  Require(shape->elements() == 2);
  const std::vector<double> sizes = ReadNumbers<double>(*shape, 0, 2);
  Require(sizes[0] == static_cast<double>(words->shape()[0]) && sizes[1] >= 1 && sizes[1] <= kMostColumns);
  const auto columns = static_cast<int64_t>(sizes[1]);
  // A short row has as many words for several widths, so the configuration is asked first.
  const auto fits = [&](int64_t bits) {
    return bits >= 1 && bits <= 8 && CeilOf(columns * bits, 32) == words->shape()[1];
  };
  const std::array<int64_t, 4> widths = {parts.Count("config_groups.group_0.weights.num_bits"), 4, 8,
                                         32 * words->shape()[1] / columns};
  const auto* width = std::ranges::find_if(widths, fits);
  Require(width != widths.end());
  const auto bits = static_cast<int>(*width);
  PackedMatrices matrices =
      Scaled(UnpackedColumns(words, bits, columns), scales, 1, parts.Count("config_groups.group_0.weights.group_size"));
  // Codes and packed zero points are both stored plus this much.
  matrices.zero = static_cast<float>(1 << (bits - 1));
  TensorPtr zeros = parts.Find("weight_zero_point");
  if (zeros && zeros->dtype() == DType::kInt32 && zeros->shape().size() == 2 &&
      zeros->shape()[0] == CeilOf(matrices.rows * bits, 32)) {
    zeros = Transposed(UnpackedColumns(Transposed(zeros), bits, matrices.rows));
    matrices.zero = 0;
  }
  SetZeros(zeros, matrices);
  SetGroups(parts.Find("weight_g_idx"), matrices);
  CodeFormat format{Format("int{}", bits), bits};
  if (parts.Setting("config_groups.group_1.weights.num_bits").empty()) {
    const Metadata needs = NeedsOf(matrices, "", bits, parts);
    for (const auto& [own, key] : {std::pair("num_bits", "bits"), {"group_size", "group_size"}, {"symmetric", "sym"}}) {
      if (needs.contains(key)) format.needs[Format("config_groups.group_0.weights.{}", own)] = needs.at(key);
    }
  }
  return MakeQuantized(std::move(matrices), std::move(format));
}

// Each element is a byte: int8, or a float of eight bits.
QuantizedPtr OfBytes(PackedMatrices matrices, float global_scale = 1, bool nearest = false, Metadata needs = {}) {
  const DType dtype = matrices.codes->dtype();
  Require(dtype == DType::kInt8 || (IsFloat(dtype) && SizeOf(dtype) == 1));
  return MakeQuantized(std::move(matrices), {.name = IsFloat(dtype) ? "fp8" : "int8",
                                             .levels = IsFloat(dtype) ? LevelsOf(dtype) : std::vector<float>(),
                                             .nearest = nearest,
                                             .global_scale = global_scale,
                                             .needs = std::move(needs)});
}

// It serves compressed-tensors, ModelOpt, and msModelSlim's kinds with dynamic or float activations.
QuantizedPtr WithScale(Parts& parts) {
  const TensorPtr codes = parts.Get("weight");
  const TensorPtr scales = parts.Get("weight_scale");
  if (parts.Has("weight_scale_2")) return Float4(codes, scales, parts.Number("weight_scale_2"));
  PackedMatrices matrices = Scaled(codes, scales, parts.Count("config_groups.group_0.weights.block_structure.0"),
                                   parts.Count("config_groups.group_0.weights.block_structure.1"));
  SetZeros(parts.Find(parts.Has("weight_offset") ? "weight_offset" : "weight_zero_point"), matrices);
  SetGroups(parts.Find("weight_g_idx"), matrices);
  // compressed-tensors keeps narrower integers in int8 too, unless it packs them.
  const int64_t bits = parts.Count("config_groups.group_0.weights.num_bits");
  if (codes->dtype() != DType::kInt8 || bits < 2 || bits >= 8 ||
      !parts.Setting("config_groups.group_1.weights.num_bits").empty())
    return OfBytes(std::move(matrices));
  return MakeQuantized(std::move(matrices), {Format("int{}", bits), static_cast<int>(bits)});
}

// In spite of its name, the scale is a factor.
QuantizedPtr WithScaleInv(Parts& parts) {
  PackedMatrices matrices = Scaled(parts.Get(""), parts.Get("_scale_inv"), parts.Count("weight_block_size.0"),
                                   parts.Count("weight_block_size.1"));
  Metadata needs;
  if (matrices.block_rows < matrices.rows) needs["weight_block_size.0"] = Format("{}", matrices.block_rows);
  if (matrices.block_columns < matrices.columns) needs["weight_block_size.1"] = Format("{}", matrices.block_columns);
  return OfBytes(std::move(matrices), 1, true, std::move(needs));
}

QuantizedPtr GptOss(Parts& parts) {
  const TensorPtr blocks = parts.Get("_blocks", 4);
  const Shape& shape = blocks->shape();
  return Float4(Reshaped(blocks, {shape[0], shape[1], shape[2] * shape[3]}), parts.Get("_scales"), std::nullopt, true);
}

QuantizedPtr BitsAndBytes8(Parts& parts) {
  parts.Find("weight_format");
  return OfBytes(Scaled(parts.Get("weight"), parts.Get("SCB"), 1, 0), 1.0F / 127, true);
}

// bitsandbytes cuts the flat tensor into blocks, and may code the blocks' scales in the same way.
PackedMatrices InFlatBlocks(Shape shape, const TensorPtr& codes, const TensorPtr& scales, std::string_view block_size) {
  const auto elements = static_cast<int64_t>(codes->elements());
  const int64_t block = ParseCount(block_size).value_or(0);
  Require(block > 0 && block <= kMostColumns && std::cmp_equal(CeilOf(elements, block), scales->elements()) &&
          IsFloat(scales->dtype()));
  return {.shape = std::move(shape), .codes = codes, .columns = elements, .block_columns = block, .scales = scales};
}

std::vector<float> Levels(const TensorPtr& table, size_t count) {
  Require(table->elements() == count);
  return ReadNumbers<float>(*table, 0, count);
}

QuantizedPtr BitsAndBytes4(Parts& parts, std::string_view kind) {
  const TensorPtr json = parts.Get(Format(".quant_state.bitsandbytes__{}", kind));
  Require(json->dtype() == DType::kUInt8 && json->elements() <= kMostColumns);
  std::string text(json->elements(), '\0');
  json->Read(0, text.size(), reinterpret_cast<std::byte*>(text.data()));
  Metadata state;
  Require(!ReadMetadata(MemorySource("", std::move(text)), state));
  Shape shape;
  while (const auto size = ParseCount(Lookup(state, Format("shape.{}", shape.size())))) shape.push_back(*size);
  const TensorPtr words = parts.Get("");
  const auto elements = static_cast<int64_t>(CountElements(shape).value_or(0));
  Require(std::cmp_equal(CeilOf(elements, 2), words->size_bytes()));
  TensorPtr scales = parts.Get(".absmax");
  const bool is_nested = parts.Has(".nested_absmax");
  if (is_nested) {
    Require(scales->dtype() == DType::kUInt8);
    const TensorPtr centred = MakeQuantized(
        InFlatBlocks(scales->shape(), scales, parts.Get(".nested_absmax"), Lookup(state, "nested_blocksize")),
        {.levels = Levels(parts.Get(".nested_quant_map"), 256)});
    const auto offset = static_cast<float>(ParseReal(Lookup(state, "nested_offset")).value_or(NAN));
    scales =
        Computed(DType::kFloat32, scales->shape(), Access::kRandom, [=](uint64_t first, size_t count, std::byte* out) {
          std::vector<float> numbers = ReadNumbers<float>(*centred, first, count);
          for (float& number : numbers) number += offset;
          std::memcpy(out, numbers.data(), count * sizeof(float));
        });
  }
  const TensorPtr codes =
      UnpackedColumns(Reshaped(words, {static_cast<int64_t>(words->elements())}), 4, elements, true);
  // Nested scales are rounded after the codes were chosen.
  return MakeQuantized(
      InFlatBlocks(shape, codes, scales, Lookup(state, "blocksize")),
      {.name = std::string(kind), .bits = 4, .levels = Levels(parts.Get(".quant_map"), 16), .nearest = !is_nested});
}

// The stored bias also takes away what the input's offset adds to each sum. What is left within one step is rounding.
TensorPtr ModelSlimBias(const TensorPtr& stored, const TensorPtr& codes, const TensorPtr& scales, double input_offset) {
  const auto columns = static_cast<uint64_t>(codes->shape()[1]);
  return Computed(DType::kFloat32, {codes->shape()[0]}, Access::kRandom,
                  [=](uint64_t first, size_t count, std::byte* out) {
                    std::vector<float> biases = ReadNumbers<float>(*scales, first, count);
                    const std::vector<double> steps = ReadNumbers<double>(*stored, first, count);
                    std::vector<int8_t> row(columns);
                    for (size_t i = 0; i < count; ++i) {
                      codes->Read((first + i) * columns, columns, reinterpret_cast<std::byte*>(row.data()));
                      const double own = steps[i] + input_offset * std::accumulate(row.begin(), row.end(), 0);
                      biases[i] *= std::abs(own) <= 1 ? 0 : static_cast<float>(own);
                    }
                    std::memcpy(out, biases.data(), count * sizeof(float));
                  });
}

// Its scale includes the input's. Unless the model is bfloat16, that is a float32 in the low half of an int64.
QuantizedPtr ModelSlimStatic(Parts& parts) {
  const TensorPtr codes = parts.Get("weight", 2);
  TensorPtr scales = parts.Get("deq_scale");
  Require(codes->dtype() == DType::kInt8 && codes->shape()[1] <= kMostColumns &&
          std::cmp_equal(scales->elements(), codes->shape()[0]));
  if (scales->dtype() == DType::kInt64 || scales->dtype() == DType::kUInt64) {
    scales = Computed(DType::kFloat32, scales->shape(), Access::kRandom,
                      [wide = scales](uint64_t first, size_t count, std::byte* out) {
                        std::vector<uint64_t> words(count);
                        wide->Read(first, count, reinterpret_cast<std::byte*>(words.data()));
                        for (size_t i = 0; i < count; ++i)
                          std::memcpy(out + i * sizeof(float), &words[i], sizeof(float));
                      });
  }
  const float input_scale = parts.Number("input_scale");
  if (const TensorPtr stored = parts.Find("quant_bias")) {
    Require(stored->elements() == scales->elements());
    parts.bias = ModelSlimBias(stored, codes, scales, parts.Number("input_offset"));
  }
  return OfBytes(Scaled(codes, Reshaped(scales, {codes->shape()[0]}), 1, 0), 1 / input_scale);
}

struct Scheme {
  std::string_view marker;  // A name that ends so has this scheme. The rest of it is the stem of the parts.
  std::string_view suffix;  // After the stem, this gives the weight's name.
  QuantizedPtr (*join)(Parts&);
};

constexpr Scheme kSchemes[] = {
    {"qweight", "weight", AwqOrGptq},
    {"weight_packed", "weight", CompressedTensors},
    {"deq_scale", "weight", ModelSlimStatic},
    {"weight_scale", "weight", WithScale},
    {"_scale_inv", "", WithScaleInv},
    {"_blocks", "", GptOss},
    {"SCB", "weight", BitsAndBytes8},
    {".quant_state.bitsandbytes__nf4", "", [](Parts& parts) { return BitsAndBytes4(parts, "nf4"); }},
    {".quant_state.bitsandbytes__fp4", "", [](Parts& parts) { return BitsAndBytes4(parts, "fp4"); }},
};

// These say how a running model quantizes its activations or its cache, which the float model has no tensor for.
bool CalibratesActivations(std::string_view name) {
  return IsOneOf(name.substr(name.rfind('.') + 1),
                 {"input_scale", "input_offset", "input_zero_point", "input_global_scale", "activation_scale",
                  "output_scale", "q_scale", "k_scale", "v_scale", "kv_scale"});
}

class Joiner {
 public:
  Joiner(std::span<TensorFile* const> files, const Metadata& config) : files_(files), config_(config) {}

  std::vector<std::string> Join() && {
    for (const Scheme& scheme : kSchemes) {
      for (TensorFile* file : files_) {
        for (const NamedTensor& named : file->tensors) {
          if (named.key.ends_with(scheme.marker) && !used_.contains(&named)) Try(scheme, named);
        }
      }
    }
    for (TensorFile* file : files_) Rewrite(*file);
    return std::move(misfits_);
  }

 private:
  void MakeIndex() {
    for (TensorFile* file : files_) {
      for (NamedTensor& named : file->tensors) index_.emplace(named.key, &named);
    }
  }

  void Try(const Scheme& scheme, const NamedTensor& marked) {
    if (index_.empty()) MakeIndex();
    const std::string stem = marked.key.substr(0, marked.key.size() - scheme.marker.size());
    Parts parts(index_, stem, config_);
    try {
      made_[&marked].push_back(NamedTensor::Decoded(stem + std::string(scheme.suffix), scheme.join(parts)));
      if (parts.bias) made_[&marked].push_back({stem + (parts.Has("bias") ? "quant_bias" : "bias"), parts.bias});
      used_.insert(parts.used().begin(), parts.used().end());
    } catch (const Misfit&) {
      // A lone tensor that happens to have such a name is no quantized weight.
      if (parts.used().size() > 1 || config_.contains("quantization_config.quant_method"))
        misfits_.push_back(marked.key);
    }
  }

  void Rewrite(TensorFile& file) {
    if (used_.empty()) return;
    std::vector<NamedTensor> tensors;
    for (NamedTensor& named : file.tensors) {
      std::ranges::move(made_[&named], std::back_inserter(tensors));
      const bool calibrates = CalibratesActivations(named.key);
      named.optional = calibrates;
      if (calibrates || !used_.contains(&named)) tensors.push_back(std::move(named));
    }
    file.tensors = std::move(tensors);
  }

  std::span<TensorFile* const> files_;
  const Metadata& config_;
  Parts::Index index_;
  std::set<const NamedTensor*> used_;
  std::unordered_map<const NamedTensor*, std::vector<NamedTensor>> made_;  // By the part whose place they take.
  std::vector<std::string> misfits_;
};

}  // namespace

std::vector<std::string> JoinQuantizedParts(std::span<TensorFile* const> files, const Metadata& config) {
  const std::string_view method = Lookup(config, "quantization_config.quant_method");
  if (!IsOneOf(method, {"", "gptq", "awq", "compressed-tensors", "fp8", "fbgemm_fp8", "mxfp4", "modelopt",
                        "bitsandbytes", "auto-round", "ascend"}))
    return {Format("is quantized with {}, which opdiff does not decode", Printable(method, 100))};
  const std::vector<std::string> misfits = Joiner(files, config).Join();
  if (misfits.empty()) return {};
  return {Format("has {}, whose shapes and types fit no quantized layout that opdiff decodes", Listed(misfits))};
}

}  // namespace opdiff
