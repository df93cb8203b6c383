#include "formats/quantized/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/decode.h"

namespace opdiff::gguf {
namespace {

using In = const uint8_t* __restrict;
using Out = uint8_t* __restrict;

float Half(In bytes) { return DecodeFloat16(LoadUnaligned<uint16_t>(bytes)); }

// Each run of kRun bytes holds several runs of as many codes, the first in the lowest bits. This gives kCount of them,
// or with kAbove puts them above the bits that the codes have so far.
template <size_t kCount, size_t kRun, int kBits, int kAbove = 0>
void Spread(In bytes, Out codes) {
#pragma GCC unroll 8
  for (size_t run = 0; run < kCount / kRun; ++run) {
    for (size_t i = 0; i < kRun; ++i) {
      const int code = bytes[run * kBits / 8 * kRun + i] >> (run * kBits % 8) & ((1 << kBits) - 1);
      codes[run * kRun + i] = static_cast<uint8_t>(kAbove == 0 ? code : codes[run * kRun + i] | code << kAbove);
    }
  }
}

// Bit i of the word is the fifth of code i. One product moves each of eight bits into a byte of its own.
void AddFifthBits(In word, Out codes) {
  for (size_t i = 0; i < 4; ++i) {
    const uint64_t bits =
        ((word[i] * uint64_t{0x0101010101010101} & 0x8040201008040201) + 0x7f7f7f7f7f7f7f7f) & 0x8080808080808080;
    const uint64_t eight = LoadUnaligned<uint64_t>(codes + 8 * i) | bits >> 3;
    std::memcpy(codes + 8 * i, &eight, sizeof eight);
  }
}

// Q4_K and Q5_K have eight scales and eight minimums of six bits in twelve bytes.
void SixBitGrids(In block, CodeGrid* grids) {
  const float scale = Half(block);
  const float minimum = Half(block + 2);
  const uint8_t* packed = block + 4;
  const auto grid = [&](int s, int m) {
    return CodeGrid{scale * static_cast<float>(s), 0, -minimum * static_cast<float>(m)};
  };
  for (size_t j = 0; j < 4; ++j) {
    grids[j] = grid(packed[j] & 63, packed[j + 4] & 63);
    grids[j + 4] = grid((packed[j + 8] & 15) | packed[j] >> 6 << 4, packed[j + 8] >> 4 | packed[j + 4] >> 6 << 4);
  }
}

void Q40(In block, Out codes, CodeGrid* grids) {
  Spread<32, 16, 4>(block + 2, codes);
  grids[0] = {Half(block), 8};
}

void Q41(In block, Out codes, CodeGrid* grids) {
  Spread<32, 16, 4>(block + 4, codes);
  grids[0] = {Half(block), 0, Half(block + 2)};
}

void Q50(In block, Out codes, CodeGrid* grids) {
  Spread<32, 16, 4>(block + 6, codes);
  AddFifthBits(block + 2, codes);
  grids[0] = {Half(block), 16};
}

void Q51(In block, Out codes, CodeGrid* grids) {
  Spread<32, 16, 4>(block + 8, codes);
  AddFifthBits(block + 4, codes);
  grids[0] = {Half(block), 0, Half(block + 2)};
}

void Q80(In block, Out codes, CodeGrid* grids) {
  for (size_t i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
  grids[0] = {Half(block), 128};
}

void Q2K(In block, Out codes, CodeGrid* grids) {
  Spread<256, 32, 2>(block + 16, codes);
  const float scale = Half(block + 80);
  const float minimum = Half(block + 82);
  for (size_t j = 0; j < 16; ++j)
    grids[j] = {scale * static_cast<float>(block[j] & 15), 0, -minimum * static_cast<float>(block[j] >> 4)};
}

void Q3K(In block, Out codes, CodeGrid* grids) {
  Spread<256, 32, 2>(block + 32, codes);
  Spread<256, 32, 1, 2>(block, codes);
  std::array<uint8_t, 16> scales;
  Spread<16, 8, 4>(block + 96, scales.data());
  Spread<16, 4, 2, 4>(block + 104, scales.data());
  const float scale = Half(block + 108);
  for (size_t j = 0; j < 16; ++j) grids[j] = {scale * static_cast<float>(scales[j] - 32), 4};
}

void Q4K(In block, Out codes, CodeGrid* grids) {
  Spread<256, 32, 4>(block + 16, codes);
  SixBitGrids(block, grids);
}

void Q5K(In block, Out codes, CodeGrid* grids) {
  Spread<256, 32, 4>(block + 48, codes);
  Spread<256, 32, 1, 4>(block + 16, codes);
  SixBitGrids(block, grids);
}

void Q6K(In block, Out codes, CodeGrid* grids) {
  Spread<256, 64, 4>(block, codes);
  Spread<256, 32, 2, 4>(block + 128, codes);
  const float scale = Half(block + 208);
  for (size_t j = 0; j < 16; ++j) grids[j] = {scale * static_cast<float>(static_cast<int8_t>(block[192 + j])), 32};
}

void Iq4Nl(In block, Out codes, CodeGrid* grids) {
  Spread<32, 16, 4>(block + 2, codes);
  grids[0] = {Half(block)};
}

void Iq4Xs(In block, Out codes, CodeGrid* grids) {
  Spread<256, 16, 4>(block + 8, codes);
  std::array<uint8_t, 8> scales;
  Spread<8, 1, 4>(block + 4, scales.data());
  Spread<8, 1, 2, 4>(block + 2, scales.data());
  const float scale = Half(block);
  for (size_t j = 0; j < 8; ++j) grids[j] = {scale * static_cast<float>(scales[j] - 32)};
}

void Tq20(In block, Out codes, CodeGrid* grids) {
  Spread<256, 32, 2>(block, codes);
  grids[0] = {Half(block + 64), 1};
}

void Mxfp4(In block, Out codes, CodeGrid* grids) {
  static const std::vector<float> kScales = LevelsOf(DType::kFloat8E8M0FNU);
  Spread<32, 16, 4>(block + 1, codes);
  grids[0] = {kScales[block[0]]};
}

void Nvfp4(In block, Out codes, CodeGrid* grids) {
  static const std::vector<float> kScales = LevelsOf(DType::kFloat8E4M3FN);
  Spread<64, 8, 4>(block + 4, codes);
  for (size_t j = 0; j < 4; ++j) grids[j] = {(block[j] & 0x7f) == 0x7f ? 0 : kScales[block[j] & 0x7f]};
}

std::vector<float> Iq4Levels() { return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}; }

constexpr Type kTypes[] = {
    {0, "F32", 1, 4, DType::kFloat32},
    {1, "F16", 1, 2, DType::kFloat16},
    {24, "I8", 1, 1, DType::kInt8},
    {25, "I16", 1, 2, DType::kInt16},
    {26, "I32", 1, 4, DType::kInt32},
    {27, "I64", 1, 8, DType::kInt64},
    {28, "F64", 1, 8, DType::kFloat64},
    {30, "BF16", 1, 2, DType::kBFloat16},
    {2, "Q4_0", 32, 18, {}, 4, 32, Q40},
    {3, "Q4_1", 32, 20, {}, 4, 32, Q41},
    {6, "Q5_0", 32, 22, {}, 5, 32, Q50},
    {7, "Q5_1", 32, 24, {}, 5, 32, Q51},
    {8, "Q8_0", 32, 34, {}, 8, 32, Q80},
    {10, "Q2_K", 256, 84, {}, 2, 16, Q2K},
    {11, "Q3_K", 256, 110, {}, 3, 16, Q3K},
    {12, "Q4_K", 256, 144, {}, 4, 32, Q4K},
    {13, "Q5_K", 256, 176, {}, 5, 32, Q5K},
    {14, "Q6_K", 256, 210, {}, 6, 16, Q6K},
    {20, "IQ4_NL", 32, 18, {}, 4, 32, Iq4Nl, Iq4Levels},
    {23, "IQ4_XS", 256, 136, {}, 4, 32, Iq4Xs, Iq4Levels},
    {35, "TQ2_0", 256, 66, {}, 2, 256, Tq20},
    {39, "MXFP4", 32, 17, {}, 4, 32, Mxfp4, Float4Levels},
    {40, "NVFP4", 64, 36, {}, 4, 16, Nvfp4, Float4Levels},
    {9, "Q8_1", 32, 36},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {29, "IQ1_M", 256, 56},
    {34, "TQ1_0", 256, 54},
    {41, "Q1_0", 128, 18},
};

class BlockTensor final : public QuantizedTensor {
 public:
  BlockTensor(const Type& type, Shape shape, ByteRange blocks, CodeFormat format)
      : QuantizedTensor(std::move(shape), std::move(format)), type_(type), blocks_(std::move(blocks)) {}

 private:
  void Unpack(uint64_t first, size_t count, const Visitor& visit) const override {
    constexpr size_t kAtOnce = 2048;
    constexpr size_t kSmallestGroup = 16;
    size_t lead = first % type_.elements;
    const size_t size_bytes = (lead + count + type_.elements - 1) / type_.elements * type_.size_bytes;
    const auto stored = std::make_unique_for_overwrite<uint8_t[]>(size_bytes);
    blocks_.source->Read(blocks_.offset_bytes + first / type_.elements * type_.size_bytes, size_bytes, stored.get());
    std::array<uint8_t, kAtOnce> codes;
    std::array<CodeGrid, kAtOnce / kSmallestGroup> grids;
    const size_t groups = type_.elements / type_.group;
    for (const uint8_t* block = stored.get(); count > 0; lead = 0) {
      const size_t end = std::min(kAtOnce, lead + count);
      for (size_t at = 0, grid = 0; at < end; at += type_.elements, grid += groups, block += type_.size_bytes)
        type_.unpack(block, &codes[at], &grids[grid]);
      visit({&codes[lead], end - lead, grids.data(), type_.group, lead});
      count -= end - lead;
    }
  }

  const Type& type_;
  ByteRange blocks_;
};

}  // namespace

const Type* FindType(uint32_t id) {
  const Type* found = std::ranges::find(kTypes, id, &Type::id);
  return found == std::end(kTypes) ? nullptr : found;
}

QuantizedPtr MakeTensor(const Type& type, Shape shape, ByteRange blocks, bool calibrated) {
  CodeFormat format{.name = std::string(type.name),
                    .bits = type.bits,
                    .levels = type.levels != nullptr ? type.levels() : std::vector<float>(),
                    .group = type.group,
                    .nearest = !calibrated,
                    .refits = calibrated};
  return std::make_shared<BlockTensor>(type, std::move(shape), std::move(blocks), std::move(format));
}

}  // namespace opdiff::gguf
