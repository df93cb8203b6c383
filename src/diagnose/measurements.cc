#include "diagnose/measurements.h"

#include <algorithm>
#include <cstring>

#include "diagnose/masks.h"
#include "diagnose/written_rows.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

class ZeroedTail final : public Tensor {
 public:
  ZeroedTail(TensorPtr whole, uint64_t kept)
      : Tensor(whole->dtype(), whole->shape()), whole_(std::move(whole)), kept_(kept) {}

  Access access() const override { return whole_->access(); }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    const size_t written = std::min<uint64_t>(count, kept_ - std::min(kept_, first));
    if (written > 0) whole_->Read(first, written, out);
    std::memset(out + written * SizeOf(dtype()), 0, (count - written) * SizeOf(dtype()));
  }

 private:
  TensorPtr whole_;
  uint64_t kept_;
};

bool Measurable(const ValuePair& pair) {
  return pair.Paired() && !pair.other_layout && pair.target->IsTensor() && pair.golden->IsTensor() &&
         !pair.target->file.empty() && !pair.golden->file.empty() && pair.target->elements() == pair.golden->elements();
}

uint64_t RecordedBytes(const ValuePair& pair) {
  const auto size = [](const Value& value) { return value.elements() * SizeOf(value.dtype().value_or(DType::kUInt8)); };
  return size(*pair.target) + size(*pair.golden);
}

}  // namespace

TensorPtr OpenWritten(const Run& run, const Value& value) {
  TensorPtr tensor = run.open(value);
  const std::optional<uint64_t> rows = WrittenRows(run, value);
  if (!rows || tensor->shape().empty() || *rows >= static_cast<uint64_t>(tensor->shape()[0])) return tensor;
  const uint64_t kept = *rows * (tensor->elements() / static_cast<uint64_t>(tensor->shape()[0]));
  return std::make_shared<ZeroedTail>(std::move(tensor), kept);
}

Measurements MeasurePairs(const Run& target, const Run& golden, const Pairing& pairing, const MeasureOptions& options,
                          WorkerPool& pool, Progress* progress) {
  Measurements measurements{.basis = std::min(target.detail, golden.detail)};
  if (measurements.basis == Detail::kChecksums && target.detail != golden.detail) {
    measurements.basis = Detail::kStatistics;
  }
  if (measurements.basis != Detail::kElements) return measurements;

  std::vector<uint32_t> work;
  for (const ValuePair& pair : pairing.values) {
    if (!Measurable(pair)) continue;
    work.push_back(static_cast<uint32_t>(pairing.IndexOf(pair)));
    if (progress != nullptr) progress->bytes_known += RecordedBytes(pair);
  }
  measurements.outcomes.resize(pairing.values.size());
  pool.ForEachReading(work.size(), [&](size_t task) {
    const ValuePair& pair = pairing.values[work[task]];
    Outcome& outcome = measurements.outcomes[work[task]];
    try {
      const TensorPtr target_tensor = OpenWritten(target, *pair.target);
      const TensorPtr golden_tensor = OpenWritten(golden, *pair.golden);
      Metrics metrics = Measure(*target_tensor, *golden_tensor, options, pool, progress);
      if (options.skip_masks)
        metrics = MeasureBesideFiniteMasks(target, golden, pair, std::move(metrics), options, pool);
      outcome = std::move(metrics);
    } catch (const Error& error) {
      outcome = Unreadable{error.what()};
      if (progress != nullptr) progress->bytes_done += RecordedBytes(pair);
    }
  });
  return measurements;
}

}  // namespace opdiff
