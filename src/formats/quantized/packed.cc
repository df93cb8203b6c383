#include "formats/quantized/packed.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.h"
#include "tensor/decode.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// At -O2 the compiler vectorizes only a loop of a known length, whose input cannot overlap its output.
constexpr size_t kLanes = 16;

using In = const uint8_t* __restrict;
using Out = uint8_t* __restrict;

// It has a spare byte at its end, for a code that is read with the byte after it.
std::unique_ptr<uint8_t[]> ReadBytes(const Tensor& tensor, uint64_t first, size_t count) {
  const size_t size_bytes = count * SizeOf(tensor.dtype());
  auto bytes = std::make_unique_for_overwrite<uint8_t[]>(size_bytes + 1);
  tensor.Read(first, count, reinterpret_cast<std::byte*>(bytes.get()));
  bytes[size_bytes] = 0;
  return bytes;
}

// Calls visit(row, column, done, count) for each row's share of a range.
template <typename Visit>
void ForEachRow(uint64_t first, size_t count, uint64_t columns, const Visit& visit) {
  uint64_t row = first / columns;
  uint64_t column = first % columns;
  for (size_t done = 0; done < count; ++row, column = 0) {
    const size_t own = std::min<uint64_t>(count - done, columns - column);
    visit(row, column, done, own);
    done += own;
  }
}

template <bool kHighFirst>
void SplitBytes(In bytes, Out codes) {
  for (size_t i = 0; i < kLanes; ++i) {
    codes[2 * i + (kHighFirst ? 1 : 0)] = bytes[i] & 15;
    codes[2 * i + (kHighFirst ? 0 : 1)] = bytes[i] >> 4;
  }
}

void UnpackBits(In bytes, uint64_t bit, int bits, bool high_first, size_t count, Out codes) {
  if (bits == 8) return void(std::memcpy(codes, bytes + bit / 8, count));
  for (size_t done = 0; done < count;) {
    if (bits == 4 && bit % 8 == 0 && done + 2 * kLanes <= count) {
      high_first ? SplitBytes<true>(bytes + bit / 8, codes + done) : SplitBytes<false>(bytes + bit / 8, codes + done);
      done += 2 * kLanes;
      bit += 8 * kLanes;
    } else {
      codes[done++] = static_cast<uint8_t>(
          LoadUnaligned<uint16_t>(bytes + bit / 8) >> (bit % 8 ^ (high_first ? 4 : 0)) & ((1 << bits) - 1));
      bit += bits;
    }
  }
}

void PickNibbles(In words, int shift, size_t count, Out codes) {
  const auto pick = [&](size_t i) { codes[i] = LoadUnaligned<uint32_t>(words + 4 * i) >> shift & 15; };
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) pick(done + lane);
  }
  for (; done < count; ++done) pick(done);
}

void MakeUnsigned(uint8_t* codes, size_t count) {
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) codes[done + lane] ^= 0x80;
  }
  for (; done < count; ++done) codes[done] ^= 0x80;
}

class PackedTensor final : public QuantizedTensor {
 public:
  PackedTensor(PackedMatrices matrices, CodeFormat format)
      : QuantizedTensor(matrices.shape, std::move(format)), parts_(std::move(matrices)) {}

  Access access() const override { return parts_.codes->access(); }

 private:
  uint64_t BlocksInRow() const { return (parts_.columns + parts_.block_columns - 1) / parts_.block_columns; }

  uint64_t FirstBlockOf(uint64_t row) const {
    const uint64_t per_matrix = (parts_.rows + parts_.block_rows - 1) / parts_.block_rows;
    return (row / parts_.rows * per_matrix + row % parts_.rows / parts_.block_rows) * BlocksInRow();
  }

  std::vector<CodeGrid> ReadGrids(uint64_t first, size_t count) const {
    const std::vector<float> scales = ReadNumbers<float>(*parts_.scales, first, count);
    const bool has_each = parts_.zeros && parts_.zeros->elements() > 1;
    const std::vector<float> zeros = parts_.zeros
                                         ? ReadNumbers<float>(*parts_.zeros, has_each ? first : 0, has_each ? count : 1)
                                         : std::vector<float>(1);
    const float shift = parts_.zero + (parts_.codes->dtype() == DType::kInt8 ? 128.0F : 0.0F);
    const auto wrapped = static_cast<float>(1 << parts_.zero_bits);
    std::vector<CodeGrid> grids(count);
    for (size_t i = 0; i < count; ++i) {
      const float zero = zeros[has_each ? i : 0] + shift;
      grids[i] = {scales[i] * format().global_scale, parts_.zero_bits > 0 && zero == wrapped ? 0 : zero};
    }
    return grids;
  }

  void Unpack(uint64_t first, size_t count, const Visitor& visit) const override {
    const std::unique_ptr<uint8_t[]> codes = ReadBytes(*parts_.codes, first, count);
    if (parts_.codes->dtype() == DType::kInt8) MakeUnsigned(codes.get(), count);
    const auto columns = static_cast<uint64_t>(parts_.columns);
    const auto width = static_cast<uint64_t>(parts_.block_columns);
    const uint64_t last = first + count - 1;
    // A flat tensor is one long row, whose grids must not all be read.
    const bool is_in_row = first / columns == last / columns && parts_.groups.empty();
    const uint64_t begin = FirstBlockOf(first / columns) + (is_in_row ? first % columns / width : 0);
    const uint64_t end = FirstBlockOf(last / columns) + (is_in_row ? last % columns / width + 1 : BlocksInRow());
    const std::vector<CodeGrid> grids = ReadGrids(begin, end - begin);
    ForEachRow(first, count, columns, [&](uint64_t row, uint64_t column, size_t done, size_t own) {
      const bool in_order = parts_.groups.empty();
      const CodeGrid* grid = &grids[FirstBlockOf(row) + (in_order ? column / width : 0) - begin];
      visit({codes.get() + done, own, grid, width, column % width, in_order ? nullptr : &parts_.groups[column]});
    });
  }

  PackedMatrices parts_;
};

}  // namespace

TensorPtr UnpackedColumns(const TensorPtr& words, int bits, int64_t columns, bool high_first) {
  const uint64_t word_bits = 8 * SizeOf(words->dtype());
  const uint64_t row_bits = word_bits * static_cast<uint64_t>(words->shape().back());
  const auto width = static_cast<uint64_t>(columns);
  Shape shape = words->shape();
  shape.back() = columns;
  return Computed(DType::kUInt8, shape, words->access(), [=](uint64_t first, size_t count, std::byte* out) {
    const auto bit_of = [&](uint64_t element) { return element / width * row_bits + element % width * bits; };
    const uint64_t word = bit_of(first) / word_bits;
    const auto bytes = ReadBytes(*words, word, (bit_of(first + count - 1) + bits - 1) / word_bits + 1 - word);
    ForEachRow(first, count, width, [&](uint64_t row, uint64_t column, size_t done, size_t own) {
      UnpackBits(bytes.get(), row * row_bits + column * bits - word * word_bits, bits, high_first, own,
                 reinterpret_cast<uint8_t*>(out) + done);
    });
  });
}

TensorPtr UnpackedAwqRows(const TensorPtr& words) {
  const Shape shape = {8 * words->shape()[0], words->shape()[1]};
  const auto width = static_cast<uint64_t>(shape[1]);
  return Computed(DType::kUInt8, shape, words->access(), [=](uint64_t first, size_t count, std::byte* out) {
    const bool is_in_row = first % width + count <= width;
    const uint64_t begin = first / width / 8 * width + (is_in_row ? first % width : 0);
    const auto bytes =
        ReadBytes(*words, begin, is_in_row ? count : ((first + count - 1) / width / 8 + 1) * width - begin);
    ForEachRow(first, count, width, [&](uint64_t row, uint64_t column, size_t done, size_t own) {
      const auto nibble = static_cast<int>(row % 8 / 2 + row % 2 * 4);
      PickNibbles(bytes.get() + 4 * (row / 8 * width + column - begin), 4 * nibble, own,
                  reinterpret_cast<uint8_t*>(out) + done);
    });
  });
}

TensorPtr Reinterpreted(const TensorPtr& tensor, DType dtype) {
  return Computed(dtype, tensor->shape(), tensor->access(),
                  [tensor](uint64_t first, size_t count, std::byte* out) { tensor->Read(first, count, out); });
}

QuantizedPtr MakeQuantized(PackedMatrices matrices, CodeFormat format) {
  format.group = matrices.groups.empty() && matrices.block_columns < matrices.columns ? matrices.block_columns : 0;
  format.spans_rows = matrices.block_rows > 1;
  return std::make_shared<PackedTensor>(std::move(matrices), std::move(format));
}

}  // namespace opdiff
