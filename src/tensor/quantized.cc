#include "tensor/quantized.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "tensor/decode.h"

namespace opdiff {
namespace {

// At -O2 the compiler vectorizes only a loop of a known length, whose input cannot overlap its output.
constexpr size_t kLanes = 32;

template <typename Level>
void DecodeGroup(const uint8_t* __restrict codes, size_t count, CodeGrid grid, const Level& level,
                 float* __restrict out) {
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) out[done + lane] = grid.Of(level(codes[done + lane]));
  }
  if (done + kLanes / 2 <= count) {
    for (size_t lane = 0; lane < kLanes / 2; ++lane) out[done + lane] = grid.Of(level(codes[done + lane]));
    done += kLanes / 2;
  }
  for (; done < count; ++done) out[done] = grid.Of(level(codes[done]));
}

template <typename Work>
#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]]
#endif
void WithWideVectors(const Work& work) {
  work();
}

// The work is compiled twice. Neither form fuses a product with a sum, so both give the same bits.
template <typename Work>
void Vectorized(const Work& work) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return work();
#endif
  WithWideVectors(work);
}

}  // namespace

std::vector<float> Float4Levels() { return {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6}; }

std::vector<float> LevelsOf(DType dtype) {
  std::array<uint8_t, 256> codes{};
  std::iota(codes.begin(), codes.end(), 0);
  std::vector<float> levels(codes.size());
  Decode(dtype, reinterpret_cast<const std::byte*>(codes.data()), codes.size(), levels.data());
  return levels;
}

void QuantizedTensor::Read(uint64_t first, size_t count, std::byte* out) const {
  if (count == 0) return;
  const bool is_aligned = reinterpret_cast<uintptr_t>(out) % alignof(float) == 0;
  std::vector<float> aligned(is_aligned ? 0 : count);
  float* next = is_aligned ? reinterpret_cast<float*>(out) : aligned.data();
  const auto decode = [&](const auto& level) {
    Unpack(first, count, [&](const Stretch& stretch) {
      float* const numbers = std::exchange(next, next + stretch.count);
      if (stretch.groups != nullptr) {
        for (size_t i = 0; i < stretch.count; ++i)
          numbers[i] = stretch.grids[stretch.groups[i]].Of(level(stretch.codes[i]));
        return;
      }
      Vectorized([&] {
        const CodeGrid* grid = stretch.grids + stretch.lead / stretch.group;
        for (size_t done = 0, end = stretch.group - stretch.lead % stretch.group; done < stretch.count;
             done = std::exchange(end, end + stretch.group))
          DecodeGroup(stretch.codes + done, std::min(end, stretch.count) - done, *grid++, level, numbers + done);
      });
    });
  };
  if (format_.levels.empty()) {
    decode([](uint8_t code) { return static_cast<float>(code); });
  } else {
    decode([levels = format_.levels.data()](uint8_t code) { return levels[code]; });
  }
  if (!is_aligned) std::memcpy(out, aligned.data(), count * sizeof(float));
}

std::vector<Coded> QuantizedTensor::ReadCoded(uint64_t first, size_t count) const {
  std::vector<Coded> elements;
  if (count == 0) return elements;
  elements.reserve(count);
  Unpack(first, count, [&](const Stretch& stretch) {
    size_t group = stretch.lead / stretch.group;
    for (size_t i = 0, end = stretch.group - stretch.lead % stretch.group; i < stretch.count; ++i) {
      if (i == end) std::tie(group, end) = std::pair(group + 1, end + stretch.group);
      elements.push_back({stretch.codes[i], stretch.grids[stretch.groups != nullptr ? stretch.groups[i] : group]});
    }
  });
  return elements;
}

}  // namespace opdiff
