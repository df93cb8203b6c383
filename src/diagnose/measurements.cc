// A mixture of experts sorts its tokens by expert into a buffer of fixed size. A grouped operator computes the rows of
// each expert, and leaves the rest of its output as it was in memory. Groups of 2, 0 and 3 rows are listed in one of
// three ways: by their ends [2, 2, 5], by their sizes [2, 0, 3], or as pairs of group and size [[0, 2], [2, 3], [1,
// 0]].

#include "diagnose/measurements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include "base/format.h"
#include "diagnose/masks.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

// These are the values of `group_list_type`.
enum Listing : uint8_t { kEnds = 0, kSizes = 1, kPairs = 2 };

struct GroupedOperator {
  std::string_view type;
  std::string_view keyword;   // Of the list of groups.
  std::string_view position;  // The same argument, unless it is only a keyword.
  Listing by_default;
};

// The other variants write every row: `_add` groups along the summed axis, and `_finalize_routing` scatters its rows.
constexpr GroupedOperator kOperators[] = {
    {"npu_grouped_matmul", "group_list", "", kEnds},
    {"npu_grouped_matmul_swiglu_quant", "group_list", "2", kEnds},
    {"npu_grouped_matmul_swiglu_quant_v2", "group_list", "4", kEnds},
    {"npu_dequant_swiglu_quant", "group_index", "", kSizes},
};

// Nothing if the argument is no number.
std::optional<double> Setting(const Operator& op, std::string_view keyword, double fallback) {
  const Value* value = op.Find(Role::kInput, keyword);
  return value == nullptr || value->IsNone() ? fallback : value->scalar.Number();
}

// The numbers of a tensor or of a Python list. None if they were not kept, or if their shape is not the listing's.
std::vector<double> ReadList(const Run& run, const Operator& op, std::string_view slot, bool in_pairs) {
  constexpr uint64_t kMostNumbers = 1 << 20;
  if (const Value* list = op.Find(Role::kInput, slot)) {
    const Shape& shape = list->shape();
    const bool fits = in_pairs ? shape.size() == 2 && shape[1] == 2 : shape.size() == 1;
    if (!fits || list->file.empty() || !HoldsIntegers(*list) || list->elements() > kMostNumbers) return {};
    return ReadNumbers<double>(*run.open(*list), 0, list->elements());
  }
  std::vector<double> numbers;
  for (const Value& item : op.values) {
    if (in_pairs || item.role != Role::kInput || item.slot != Format("{}.{}", slot, numbers.size())) continue;
    numbers.push_back(item.scalar.Number().value_or(-1));
  }
  return numbers;
}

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

// How many rows of this output its operator writes, if that is one of torch_npu's that write only the rows of their
// groups. Nothing for any other value, and where the arguments leave a doubt, so that every row counts. Throws Error.
std::optional<uint64_t> WrittenRows(const Run& run, const Value& value) {
  const Operator& op = run.OperatorOf(value);
  if (value.role != Role::kOutput || op.kind != OpKind::kCall || op.phase != Phase::kForward) return std::nullopt;
  // The name of an overload may follow a dot.
  const auto* grouped = std::ranges::find(kOperators, op.type.substr(0, op.type.find('.')), &GroupedOperator::type);
  // Only a `group_type` of 0 groups the rows.
  if (grouped == std::end(kOperators) || Setting(op, "group_type", 0) != 0) return std::nullopt;
  // Grouped along the summed axis, the plain product gives one matrix for each group.
  if (grouped->type == "npu_grouped_matmul" && value.shape().size() != 2) return std::nullopt;

  const std::optional<double> listing = Setting(op, "group_list_type", grouped->by_default);
  const auto is = [&](Listing kind) { return listing == static_cast<double>(kind); };
  std::vector<double> list = ReadList(run, op, grouped->keyword, is(kPairs));
  if (list.empty() && !grouped->position.empty()) list = ReadList(run, op, grouped->position, is(kPairs));
  const auto is_count = [](double number) { return number >= 0 && number < 0x1p40; };
  if (list.empty() || !std::ranges::all_of(list, is_count)) return std::nullopt;

  if (is(kEnds)) return std::ranges::is_sorted(list) ? std::optional(static_cast<uint64_t>(list.back())) : std::nullopt;
  if (!is(kSizes) && !is(kPairs)) return std::nullopt;
  const size_t step = is(kPairs) ? 2 : 1;
  uint64_t rows = 0;
  for (size_t i = step - 1; i < list.size(); i += step) rows += static_cast<uint64_t>(list[i]);
  return rows;
}

// Measures a pair again without its padding, if some rows stand out. That counts if those were the padded ones.
Metrics BesidePadding(const Run& target, const Run& golden, const ValuePair& pair, const Padding& padding,
                      Metrics whole, const MeasureOptions& options, WorkerPool& pool) {
  constexpr double kStandsOut = 8;
  const bool uneven = whole.far_rows > 0 || whole.worst_row_error > kStandsOut * whole.typical_row_error ||
                      whole.nonfinite_mismatches > 0 || 3 * padding.ShareAt(pair.target->op) > 1;
  if (whole.Identical() || !uneven || !padding.Fits(*pair.target)) return whole;
  Metrics real = Measure(*padding.Without(OpenWritten(target, *pair.target), *pair.target),
                         *padding.Without(OpenWritten(golden, *pair.golden), *pair.target), options, pool);
  real.padded_error = static_cast<float>(std::fmin(whole.nonfinite_mismatches > 0 ? 1 : whole.RelativeError(), 1));
  const bool better = 2 * real.distance < whole.distance || 2 * real.worst_row_error < whole.worst_row_error ||
                      real.nonfinite_mismatches < whole.nonfinite_mismatches;
  return better && real.golden_norm > 0 && real.padded_error > 0 ? real : whole;
}

}  // namespace

TensorPtr OpenWritten(const Run& run, const Value& value) {
  TensorPtr tensor = run.open(value);
  const std::optional<uint64_t> rows = WrittenRows(run, value);
  if (!rows || tensor->shape().empty() || *rows >= static_cast<uint64_t>(tensor->shape()[0])) return tensor;
  const uint64_t kept = *rows * (tensor->elements() / static_cast<uint64_t>(tensor->shape()[0]));
  return std::make_shared<ZeroedTail>(std::move(tensor), kept);
}

std::pair<TensorPtr, TensorPtr> OpenMeasured(const MeasuredRuns& runs, size_t pair_index) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  const auto open = [&](const Run& run, const Value& value) {
    const TensorPtr tensor = OpenWritten(run, value);
    return runs.measurements.Get<Metrics>(pair_index)->padded_error > 0
               ? runs.measurements.padding.Without(tensor, *pair.target)
               : tensor;
  };
  return {open(runs.target, *pair.target), open(runs.golden, *pair.golden)};
}

Metrics MeasurePair(const Run& target, const Run& golden, const ValuePair& pair, const Padding& padding,
                    const MeasureOptions& options, WorkerPool& pool, Progress* progress, MeasureMemo* memo) {
  const TensorPtr target_tensor = OpenWritten(target, *pair.target);
  const TensorPtr golden_tensor = OpenWritten(golden, *pair.golden);
  Metrics metrics = memo != nullptr ? memo->Measure(*target_tensor, *golden_tensor, options, pool, progress)
                                    : Measure(*target_tensor, *golden_tensor, options, pool, progress);
  if (options.skip_masks) metrics = MeasureBesideFiniteMasks(target, golden, pair, std::move(metrics), options, pool);
  return BesidePadding(target, golden, pair, padding, std::move(metrics), options, pool);
}

Measurements MeasurePairs(const Run& target, const Run& golden, const Pairing& pairing, const MeasureOptions& options,
                          WorkerPool& pool, Progress* progress, MeasureMemo* memo) {
  if (!target.shares_files || !golden.shares_files) memo = nullptr;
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
  if (options.rows) measurements.padding = Padding(target);
  pool.ForEachReading(work.size(), [&](size_t task) {
    const ValuePair& pair = pairing.values[work[task]];
    Outcome& outcome = measurements.outcomes[work[task]];
    try {
      outcome = MeasurePair(target, golden, pair, measurements.padding, options, pool, progress, memo);
    } catch (const Error& error) {
      outcome = Unreadable{error.what()};
      if (progress != nullptr) progress->bytes_done += RecordedBytes(pair);
    }
  });
  return measurements;
}

}  // namespace opdiff
