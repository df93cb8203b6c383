#include "measure/measure.h"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "measure/accumulator.h"
#include "measure/kernel.h"

namespace opdiff {
namespace {

// A segment is one thread's piece of work. Each is summed from zero and they are merged in order, so neither the
// number of threads nor the size of a block can change a result.
constexpr uint64_t kSegmentElements = uint64_t{1} << 20;
// Bounds the totals that wait to be merged.
constexpr uint64_t kSegmentsAtOnce = 1024;

// A block is what is read at once, from each side. Two of these stay in L2.
constexpr size_t kBlockBytes = 128 << 10;
constexpr size_t kScatteredBlockBytes = 4 << 20;

static_assert(kSegmentElements % kBatchElements == 0 && kBlockBytes % (16 * kBatchElements) == 0);

// Memory that each thread reuses, so that a small pair costs no allocation. It is taken from the thread while in use,
// because a tensor that waits on the pool inside Read may bring the same thread here again.
class BlockBuffer {
 public:
  explicit BlockBuffer(size_t size_bytes) : lines_(std::exchange(Spare(), {})) {
    if (lines_.size() * sizeof(Line) < size_bytes) lines_ = std::vector<Line>(size_bytes / sizeof(Line) + 1);
  }
  BlockBuffer(const BlockBuffer&) = delete;
  BlockBuffer& operator=(const BlockBuffer&) = delete;
  ~BlockBuffer() { Spare() = std::move(lines_); }

  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  static std::vector<Line>& Spare() {
    thread_local std::vector<Line> spare;
    return spare;
  }

  std::vector<Line> lines_;
};

struct Pass {
  const Tensor& target;
  const Tensor& golden;
  const MeasureOptions& options;
  Progress* progress;

  bool Has(Access access) const { return target.access() == access || golden.access() == access; }

  // A whole number of batches.
  size_t BlockElements() const {
    const size_t block_bytes = Has(Access::kScattered) ? kScatteredBlockBytes : kBlockBytes;
    const uint64_t batches = (std::min(target.elements(), kSegmentElements) + kBatchElements - 1) / kBatchElements;
    return std::min<uint64_t>(block_bytes / std::max(SizeOf(target.dtype()), SizeOf(golden.dtype())),
                              batches * kBatchElements);
  }

  Totals MeasureSegment(uint64_t segment) const {
    const size_t block_elements = BlockElements();
    const size_t place_bytes = SizeOf(target.dtype()) + SizeOf(golden.dtype());
    BlockBuffer buffer(block_elements * place_bytes);
    std::byte* const target_block = buffer.data();
    std::byte* const golden_block = target_block + block_elements * SizeOf(target.dtype());
    Accumulator accumulator(options.kernel != nullptr ? *options.kernel : SupportedKernels().front(), target.dtype(),
                            golden.dtype(), options.skip_masks);
    const uint64_t end = std::min(target.elements(), (segment + 1) * kSegmentElements);
    for (uint64_t first = segment * kSegmentElements; first < end; first += block_elements) {
      const size_t count = std::min<uint64_t>(block_elements, end - first);
      target.Read(first, count, target_block);
      golden.Read(first, count, golden_block);
      accumulator.Add(target_block, golden_block, count);
      if (progress != nullptr) progress->bytes_done.fetch_add(count * place_bytes, std::memory_order_relaxed);
    }
    return accumulator.totals();
  }
};

}  // namespace

Metrics Measure(const Tensor& target, const Tensor& golden, const MeasureOptions& options, WorkerPool& pool,
                Progress* progress) {
  if (target.elements() != golden.elements()) throw std::logic_error("only tensors of equal size can be measured");
  const Pass pass{target, golden, options, progress};
  const uint64_t segments = (target.elements() + kSegmentElements - 1) / kSegmentElements;
  Totals totals;
  if (segments <= 1 || pass.Has(Access::kSequential)) {
    for (uint64_t segment = 0; segment < segments; ++segment) totals.Add(pass.MeasureSegment(segment));
  } else {
    for (uint64_t first = 0; first < segments; first += kSegmentsAtOnce) {
      std::vector<Totals> parts(std::min(kSegmentsAtOnce, segments - first));
      pool.ForEach(parts.size(), [&](size_t i) { parts[i] = pass.MeasureSegment(first + i); });
      for (const Totals& part : parts) totals.Add(part);
    }
  }
  return totals.ToMetrics(target.elements());
}

std::string_view KernelName() { return SupportedKernels().front().name; }

}  // namespace opdiff
