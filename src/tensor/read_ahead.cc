#include "tensor/read_ahead.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "tensor/derived.h"

namespace opdiff {
namespace {

constexpr uint64_t kPanelBytes = 4 << 20;

struct Panel {
  uint64_t owner = 0;
  uint64_t first = 0;
  uint64_t end = 0;
  std::vector<std::byte> bytes;
};

// The latest comes first. Each side of a comparison may read the codes, scales and zero points of one weight.
using Panels = std::array<Panel, 6>;

void ReadThrough(const Tensor& tensor, uint64_t owner, uint64_t first, size_t count, std::byte* out) {
  // They are taken from the thread while in use, because the tensor may read ahead itself.
  thread_local Panels kept;
  Panels panels = std::move(kept);
  kept = {};
  auto* const own = std::min(std::ranges::find(panels, owner, &Panel::owner), panels.end() - 1);
  std::rotate(panels.begin(), own, own + 1);
  Panel& panel = panels[0];
  const size_t size = SizeOf(tensor.dtype());
  const bool follows = panel.owner == owner && first >= panel.first && first <= panel.end;
  if (!follows || first + count > panel.end) {
    const auto row = static_cast<uint64_t>(tensor.shape().back());
    const uint64_t ahead = follows ? (first + kPanelBytes / size) / row * row : 0;
    panel = {owner, first, std::clamp<uint64_t>(ahead, first + count, tensor.elements()), std::move(panel.bytes)};
    panel.bytes.resize(std::max(panel.bytes.size(), (panel.end - first) * size));
    tensor.Read(first, panel.end - first, panel.bytes.data());
  }
  std::memcpy(out, panel.bytes.data() + (first - panel.first) * size, count * size);
  kept = std::move(panels);
}

}  // namespace

TensorPtr WithReadAhead(const TensorPtr& tensor) {
  if (tensor->access() != Access::kScattered) return tensor;
  static std::atomic<uint64_t> owners = 0;
  return Computed(tensor->dtype(), tensor->shape(), Access::kRandom,
                  [tensor, owner = ++owners](uint64_t first, size_t count, std::byte* out) {
                    if (count * SizeOf(tensor->dtype()) >= kPanelBytes) {
                      tensor->Read(first, count, out);
                    } else {
                      ReadThrough(*tensor, owner, first, count, out);
                    }
                  });
}

}  // namespace opdiff
