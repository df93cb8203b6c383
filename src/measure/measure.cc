#include "measure/measure.h"

#include <algorithm>
#include <optional>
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

struct FirstTotals {
  Totals totals;
  ExtraTotals extra;
  std::unique_ptr<RowHistogram> rows;

  void Add(const FirstTotals& other) {
    totals.Add(other.totals);
    extra.Add(other.extra);
    if (other.rows && !rows) rows = std::make_unique<RowHistogram>();
    if (other.rows) rows->Add(*other.rows);
  }
};

class Measurer {
 public:
  Measurer(const Tensor& target, const Tensor& golden, const MeasureOptions& options, WorkerPool& pool,
           Progress* progress)
      : target_(target),
        golden_(golden),
        options_(options),
        kernel_(options.kernel != nullptr ? *options.kernel : SupportedKernels().front()),
        pool_(pool),
        progress_(progress),
        elements_(std::min(target.elements(), options.max_elements)) {}

  Metrics Run() {
    // The divergence needs a second pass. A pair of one segment is kept for it, and so read and untiled once.
    if (options_.divergence && elements_ <= kSegmentElements) kept_.emplace(WholeBatches() * PlaceBytes());
    const auto [totals, extra, rows] =
        SumSegments<FirstTotals>([this](uint64_t segment) { return FirstPass(segment); });
    Metrics metrics = totals.ToMetrics(elements_);
    if (rows && metrics.differing > 0) rows->Finish(metrics);
    if (HasExtras()) metrics.extra = std::make_shared<ExtraMetrics>(Extras(extra));
    if (progress_ != nullptr) progress_->bytes_done += (target_.elements() - elements_) * PlaceBytes();
    return metrics;
  }

 private:
  bool HasExtras() const { return options_.error_sums || options_.moments || options_.divergence; }
  bool Has(Access access) const { return target_.access() == access || golden_.access() == access; }
  size_t PlaceBytes() const { return SizeOf(target_.dtype()) + SizeOf(golden_.dtype()); }

  // The elements of the longest segment, rounded up.
  size_t WholeBatches() const {
    return (std::min(elements_, kSegmentElements) + kBatchElements - 1) / kBatchElements * kBatchElements;
  }

  // A whole number of batches.
  size_t BlockElements() const {
    const size_t block_bytes = Has(Access::kScattered) ? kScatteredBlockBytes : kBlockBytes;
    return std::min(block_bytes / std::max(SizeOf(target_.dtype()), SizeOf(golden_.dtype())), WholeBatches());
  }

  // Calls visit(target, golden, count) for each batch of a segment, so that all its loops find it in the cache.
  template <typename Visit>
  void ForEachBatch(uint64_t segment, bool again, const Visit& visit) {
    const size_t block_elements = BlockElements();
    const size_t room = kept_ ? WholeBatches() : block_elements;
    std::optional<BlockBuffer> own;
    std::byte* const buffer = kept_ ? kept_->data() : own.emplace(room * PlaceBytes()).data();
    const uint64_t end = std::min(elements_, (segment + 1) * kSegmentElements);
    for (uint64_t first = segment * kSegmentElements; first < end; first += block_elements) {
      const size_t count = std::min<uint64_t>(block_elements, end - first);
      const size_t place = kept_ ? first : 0;
      const auto block = [&](const Tensor& tensor, std::byte* side) -> const std::byte* {
        const size_t element_bytes = SizeOf(tensor.dtype());
        const std::byte* const resident = count == Padded(count) ? tensor.resident() : nullptr;
        if (resident != nullptr) return resident + first * element_bytes;
        if (!(again && kept_)) tensor.Read(first, count, side + place * element_bytes);
        return side + place * element_bytes;
      };
      const std::byte* const target_block = block(target_, buffer);
      const std::byte* const golden_block = block(golden_, buffer + room * SizeOf(target_.dtype()));
      for (size_t done = 0; done < count; done += kBatchElements) {
        visit(target_block + done * SizeOf(target_.dtype()), golden_block + done * SizeOf(golden_.dtype()),
              std::min(kBatchElements, count - done));
      }
      if (progress_ != nullptr && !again)
        progress_->bytes_done.fetch_add(count * PlaceBytes(), std::memory_order_relaxed);
    }
  }

  template <typename Total, typename OfSegment>
  Total SumSegments(const OfSegment& of_segment) {
    const uint64_t segments = (elements_ + kSegmentElements - 1) / kSegmentElements;
    if (segments == 1) return of_segment(0);
    Total total;
    if (Has(Access::kSequential)) {
      for (uint64_t segment = 0; segment < segments; ++segment) total.Add(of_segment(segment));
      return total;
    }
    for (uint64_t first = 0; first < segments; first += kSegmentsAtOnce) {
      std::vector<Total> parts(std::min(kSegmentsAtOnce, segments - first));
      pool_.ForEachReading(parts.size(), [&](size_t i) { parts[i] = of_segment(first + i); });
      for (const Total& part : parts) total.Add(part);
    }
    return total;
  }

  FirstTotals FirstPass(uint64_t segment) {
    // Both accumulators would widen a narrow target, so it is done for them once.
    const bool widens = HasExtras() && IsNarrowFloat(target_.dtype());
    const DType target_dtype = widens ? DType::kFloat32 : target_.dtype();
    Kernel kernel = kernel_;
    if (!options_.ratios && IsExact(target_.dtype()) == IsExact(golden_.dtype())) {
      kernel.float32.sum = kernel.float32.sum_without_ratios;
      kernel.float64.sum = kernel.float64.sum_without_ratios;
    }
    Accumulator accumulator(kernel, target_dtype, golden_.dtype(), options_.skip_masks);
    const ExtraAccumulator extra(kernel_, target_dtype, golden_.dtype());
    ExtraTotals extra_totals;
    auto rows = options_.rows ? std::make_unique<RowHistogram>() : nullptr;
    if (rows) accumulator.AlsoByRow(segment * kSegmentElements, RowElements(golden_.shape()), *rows);
    ForEachBatch(segment, false, [&](const std::byte* target, const std::byte* golden, size_t count) {
      alignas(64) std::array<float, kBatchElements> wide;
      if (widens) {
        target =
            reinterpret_cast<const std::byte*>(Widen(kernel_, target_.dtype(), target, Padded(count), wide.data()));
      }
      accumulator.Add(target, golden, count);
      if (HasExtras()) extra.Add(target, golden, count, options_, extra_totals);
    });
    accumulator.EndRow();
    return {accumulator.totals(), extra_totals, std::move(rows)};
  }

  double Divergence(const ExtraTotals& first) {
    if (elements_ == 0) return 0;
    if (!first.target.IsFinite() || !first.golden.IsFinite()) return std::numeric_limits<double>::quiet_NaN();
    const ExtraAccumulator extra(kernel_, target_.dtype(), golden_.dtype());
    const auto of_segment = [&](uint64_t segment) {
      DivergenceSums<long double> sums;
      ForEachBatch(segment, true, [&](const std::byte* target, const std::byte* golden, size_t count) {
        extra.AddDivergence(target, golden, count, first, sums);
      });
      return sums;
    };
    return SumSegments<DivergenceSums<long double>>(of_segment).Divergence();
  }

  ExtraMetrics Extras(const ExtraTotals& totals) {
    ExtraMetrics extra;
    if (options_.error_sums) {
      extra.absolute_error_sum = static_cast<double>(totals.errors.absolute);
      extra.ratio_error_sum = static_cast<double>(totals.errors.ratio);
      extra.max_ratio_error = std::isfinite(totals.errors.ratio) ? totals.errors.max_ratio : extra.ratio_error_sum;
    }
    if (options_.moments) {
      extra.target = totals.target.ToMoments();
      extra.golden = totals.golden.ToMoments();
    }
    if (options_.divergence) extra.divergence = Divergence(totals);
    return extra;
  }

  const Tensor& target_;
  const Tensor& golden_;
  const MeasureOptions& options_;
  const Kernel& kernel_;
  WorkerPool& pool_;
  Progress* progress_;
  uint64_t elements_;
  std::optional<BlockBuffer> kept_;
};

}  // namespace

Metrics Measure(const Tensor& target, const Tensor& golden, const MeasureOptions& options, WorkerPool& pool,
                Progress* progress) {
  if (target.elements() != golden.elements()) throw std::logic_error("only tensors of equal size can be measured");
  return Measurer(target, golden, options, pool, progress).Run();
}

std::string_view KernelName() { return SupportedKernels().front().name; }

}  // namespace opdiff
