#include "models/onnx/views.h"

#include <algorithm>
#include <cmath>

#include "tensor/mask.h"

namespace opdiff {
namespace {

class ComputedTensor final : public Tensor {
 public:
  ComputedTensor(DType dtype, Shape shape, std::function<void(uint64_t, std::span<double>)> fill)
      : Tensor(dtype, std::move(shape)), fill_(std::move(fill)) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    if (count == 0) return;
    std::vector<double> numbers(count);
    fill_(first, numbers);
    if (dtype() == DType::kFloat64) {
      std::memcpy(out, numbers.data(), count * sizeof(double));
    } else {
      const std::vector<float> narrow(numbers.begin(), numbers.end());
      std::memcpy(out, narrow.data(), count * sizeof(float));
    }
  }

 private:
  std::function<void(uint64_t, std::span<double>)> fill_;
};

class DitheredSource final : public ByteSource {
 public:
  DitheredSource(ByteRange codes, int bits, double one_in, uint64_t seed)
      : codes_(std::move(codes)), bits_(bits), below_(2 / one_in - 1), seed_(seed) {}

  const std::string& name() const override { return codes_.source->name(); }
  uint64_t size_bytes() const override { return codes_.size_bytes; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    codes_.source->Read(codes_.offset_bytes + offset, count, out);
    auto* bytes = static_cast<uint8_t*>(out);
    for (uint64_t bit = (offset * 8 + bits_ - 1) / bits_ * bits_; bit < (offset + count) * 8; bit += bits_)
      bytes[bit / 8 - offset] ^= static_cast<uint8_t>((Noise(seed_, bit) < below_ ? 1 : 0) << (bit % 8));
  }

  ByteRange codes_;
  int bits_;
  double below_;
  uint64_t seed_;
};

// People fill masks with a type's lowest value, a power of ten or of two, or the sum of a few such.
bool IsChosenDepth(double number) {
  if (number <= kSurelyMask) return true;
  const auto near_multiple = [&](double unit) { return std::abs(std::remainder(number / unit, 1)) < 1e-5; };
  return near_multiple(std::pow(10, std::floor(std::log10(-number)))) ||
         near_multiple(std::ldexp(1, std::ilogb(number)));
}

}  // namespace

TensorPtr Computed(Shape shape, std::function<void(uint64_t first, std::span<double> out)> fill, DType dtype) {
  return std::make_shared<ComputedTensor>(dtype, std::move(shape), std::move(fill));
}

void ForEachBlock(const Tensor& tensor, const std::function<void(uint64_t, const std::vector<double>&)>& visit) {
  constexpr uint64_t kBlockElements = 64 << 10;
  for (uint64_t first = 0; first < tensor.elements(); first += kBlockElements)
    visit(first, ReadNumbers<double>(tensor, first, std::min(kBlockElements, tensor.elements() - first)));
}

ValueRange SpreadOf(const Tensor& tensor) {
  ValueRange deep;
  ValueRange shallow;
  bool only_masks = true;
  const auto add = [](ValueRange& spread, double number) {
    spread.lowest = std::min(spread.lowest, number);
    spread.highest = std::max(spread.highest, number);
    spread.norm += number * number;
  };
  double last_mask = 0;
  ForEachBlock(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    for (const double number : numbers) {
      if (std::isfinite(number)) add(number <= kDeepMask ? deep : shallow, number);
      if (!(number <= kDeepMask) || number == last_mask || !only_masks) continue;
      only_masks = IsChosenDepth(number);
      last_mask = number;
    }
  });
  shallow.has_masks = only_masks && last_mask != 0;
  if (!only_masks) shallow = {deep.lowest, shallow.highest, deep.norm + shallow.norm};
  shallow.norm = std::sqrt(shallow.norm);
  return shallow;
}

Metrics MeasureBesideMasks(const TensorPtr& target, const TensorPtr& golden, bool masks, WorkerPool& pool) {
  if (!masks) return Measure(*target, *golden, {}, pool);
  const auto deepen = [](uint64_t, double number) { return number <= kShallowMask ? 2 * kSurelyMask : number; };
  Metrics metrics = Measure(*Mapped(target, deepen), *Mapped(golden, deepen), {.skip_masks = true}, pool);
  // A large number is no mask where the other side has the same, give or take rounding.
  return metrics.max_absolute_error < -kSurelyMask ? metrics : Measure(*target, *golden, {.skip_masks = true}, pool);
}

double Noise(uint64_t seed, uint64_t place) {
  uint64_t bits = (place + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1b54a32d192ed03;
  bits = (bits ^ (bits >> 32)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 29)) * 0x94d049bb133111eb;
  return static_cast<double>(static_cast<int64_t>(bits) >> 11) * 0x1p-52;
}

ByteRange Dithered(const ByteRange& codes, int bits, double one_in, uint64_t seed) {
  return WholeOf(std::make_shared<DitheredSource>(codes, bits, one_in, seed));
}

}  // namespace opdiff
