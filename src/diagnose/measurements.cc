#include "diagnose/measurements.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/text.h"
#include "diagnose/masks.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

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

// The tensor that gives the rows of each group, for the operators that write only those rows.
const Value* GroupSizes(const Operator& op) {
  if (op.kind != OpKind::kCall || op.phase != Phase::kForward || !op.type.starts_with("npu_")) return nullptr;
  const Value* sizes = nullptr;
  if (Contains(op.type, "npu_grouped_matmul")) sizes = op.Find(Role::kInput, "group_list");
  if (Contains(op.type, "npu_dequant_swiglu_quant")) sizes = op.Find(Role::kInput, "group_index");
  constexpr uint64_t kMaxGroups = 1 << 20;
  const bool usable =
      sizes != nullptr && !sizes->file.empty() && HoldsIntegers(*sizes) && sizes->elements() <= kMaxGroups;
  return usable ? sizes : nullptr;
}

bool Measurable(const ValuePair& pair) {
  return pair.Whole() && !pair.other_layout && pair.target->IsTensor() && pair.golden->IsTensor() &&
         !pair.target->file.empty() && !pair.golden->file.empty() && pair.target->elements() == pair.golden->elements();
}

uint64_t RecordedBytes(const ValuePair& pair) {
  const auto size = [](const Value& value) { return value.elements() * SizeOf(value.dtype().value_or(DType::kUInt8)); };
  return size(*pair.target) + size(*pair.golden);
}

}  // namespace

TensorPtr OpenWritten(const Run& run, const Value& value) {
  TensorPtr tensor = run.open(value);
  const Value* sizes = value.role == Role::kOutput ? GroupSizes(run.OperatorOf(value)) : nullptr;
  if (sizes == nullptr || tensor->shape().empty() || tensor->elements() == 0) return tensor;
  const std::vector<double> counts = ReadNumbers<double>(*run.open(*sizes), 0, sizes->elements());
  const auto all_rows = static_cast<uint64_t>(tensor->shape()[0]);
  double rows = std::accumulate(counts.begin(), counts.end(), 0.0);
  // Type 0 lists where each group ends, not its size. Where the type is not recorded, a sum that cannot be shows it.
  const Value* type = run.OperatorOf(value).Find(Role::kInput, "group_list_type");
  const bool cumulative =
      type != nullptr && !type->IsNone() ? type->scalar.Number() == 0 : rows > static_cast<double>(all_rows);
  if (cumulative && !counts.empty() && std::is_sorted(counts.begin(), counts.end())) rows = counts.back();
  if (!(rows >= 0 && rows < static_cast<double>(all_rows))) return tensor;
  const uint64_t kept = static_cast<uint64_t>(rows) * (tensor->elements() / all_rows);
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
