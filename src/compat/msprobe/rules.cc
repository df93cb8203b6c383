#include "compat/msprobe/rules.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "compare/judged_runs.h"
#include "diagnose/difference.h"

namespace opdiff::msprobe {
namespace {

using Kind = Difference::Kind;

// Some calls show memory that nobody has written yet.
enum class Exemption : uint8_t { kNone, kInputs, kRules, kValues };

Exemption ExemptionOf(const Operator& op) {
  if (op.kind != OpKind::kCall) return Exemption::kNone;
  if (IsOneOf(op.type,
              {"empty", "empty_like", "empty_with_format", "empty_strided", "new_empty", "new_empty_strided"})) {
    return Exemption::kValues;
  }
  if (IsOneOf(op.type, {"numpy", "to", "__setitem__"})) return Exemption::kRules;
  const bool receives =
      IsOneOf(op.type, {"_reduce_scatter_base", "_all_gather_base", "all_to_all_single", "batch_isend_irecv"});
  return receives ? Exemption::kInputs : Exemption::kNone;
}

// The worst of a column among an operator's inputs and among its outputs.
struct Extremes {
  double inputs;
  double outputs;
};

class OpJudge {
 public:
  OpJudge(const MeasuredRuns& runs, const OpPair& op, std::span<Row> rows)
      : runs_(runs),
        rows_(rows),
        basis_(runs.measurements.basis),
        exemption_(ExemptionOf(op.Either())),
        damaged_(op.Either().damaged || (op.Paired() && op.golden->damaged)) {}

  void Run() {
    const auto first_output = std::find_if(rows_.begin(), rows_.end(), [](const Row& row) { return row.is_output; });
    const bool weighs_outputs = exemption_ == Exemption::kNone;
    const Extremes norm = LargestNormErrors();
    for (Row& row : rows_) {
      const bool is_first = weighs_outputs && first_output != rows_.end() && &row == &*first_output;
      const bool checked = exemption_ == Exemption::kNone || (exemption_ == Exemption::kInputs && row.is_output);
      if (!row.pair->Paired()) {
        CheckUnpaired(row);
      } else {
        const Difference difference = DifferenceOf(runs_.pairing, runs_.measurements, runs_.pairing.IndexOf(*row.pair));
        if (basis_ == Detail::kChecksums) {
          CheckChecksums(row, difference);
        } else if (checked) {
          CheckNonFinite(row);
          if (weighs_outputs && row.is_output) CheckNorm(row, norm);
          if (is_first) CheckThousandths(row);
          CheckDescription(row, difference);
          if (row.severity == Severity::kPass) CheckPlainValues(row, difference);
        }
        CheckCompared(row, difference, checked);
      }
      if (is_first) CheckGrowth(row, norm);
      if (damaged_) row.AddGap(Severity::kWarning, "Not compared in full: the record is malformed or nested too deep.");
    }
  }

 private:
  Extremes LargestNormErrors() const {
    Extremes largest{0, 0};
    for (const Row& row : rows_) {
      double& own = row.is_output ? largest.outputs : largest.inputs;
      own = std::max(own, row.diffs[kNorm].percent.value_or(0) / 100);
    }
    return largest;
  }

  Extremes Smallest(MetricCells::Column column) const {
    Extremes smallest{1, 1};
    for (const Row& row : rows_) {
      double& own = row.is_output ? smallest.outputs : smallest.inputs;
      own = std::fmin(own, row.metrics.numbers[column].value_or(1));
    }
    return smallest;
  }

  void CheckUnpaired(Row& row) const {
    if (row.pair->target == nullptr) return row.AddGap(Severity::kWarning, "Not compared: only Bench has this row.");
    if (basis_ == Detail::kChecksums) {
      row.Add(Severity::kWarning, "The parameter of NPU does not match the bench.");
    } else if (exemption_ == Exemption::kNone) {
      CheckNonFinite(row);
    }
    row.AddGap(Severity::kWarning, "Not compared: only NPU has this row.");
  }

  static void CheckNonFinite(Row& row) {
    const bool in_target = row.target.HasNonFiniteExtreme();
    if (in_target == row.golden.HasNonFiniteExtreme()) return;
    row.Add(Severity::kError,
            Format("There is nan/inf/-inf in the maximum or minimum value of {}.", in_target ? "NPU" : "Bench"));
  }

  static void CheckNorm(Row& row, const Extremes& norm) {
    const StatisticDiff& diff = row.diffs[kNorm];
    if (norm.inputs < 0.1 && (diff.IsInfinite() || diff.percent > 50)) {
      row.Add(Severity::kError, "The NormRelativeErr of output is greater than 0.5.");
    }
  }

  void CheckThousandths(Row& row) const {
    const Extremes share = Smallest(MetricCells::kThousandth);
    if (share.inputs > 0.9 && share.outputs < 0.6) {
      row.Add(Severity::kError, "The input/parameters of One Thousandth Err Ratio > 0.9 while the output < 0.6.");
    }
  }

  void CheckGrowth(Row& row, const Extremes& norm) const {
    if (norm.inputs == 0 ? norm.outputs > 0.1 : norm.outputs / norm.inputs > 10) {
      row.Add(Severity::kWarning, "The norm relative error of output is 10 times that of input.");
    }
    const Extremes cosine = Smallest(MetricCells::kCosine);
    if (cosine.inputs > 0.9 && cosine.inputs - cosine.outputs > 0.1) {
      row.Add(Severity::kWarning, "The input/parameters of Cosine > 0.9, and input/parameters - output > 0.1");
    }
  }

  static void CheckDescription(Row& row, const Difference& difference) {
    const Value& target = *row.pair->target;
    const Value& golden = *row.pair->golden;
    if (row.RequiresGradDiffers()) {
      row.Add(Severity::kError, "The Required_Grad of NPU and Bench are inconsistent");
    }
    if (!row.is_output) CheckScalar(row, difference);
    CheckDtype(row);
    const bool sizes_differ = row.target.dtype() == "torch.Size" && difference.kind == Kind::kScalar;
    if (target.shape() != golden.shape() || sizes_differ) {
      row.Add(Severity::kError, "The shape of NPU and Bench are inconsistent.");
    }
  }

  static void CheckScalar(Row& row, const Difference& difference) {
    const Value& target = *row.pair->target;
    if (difference.kind != Kind::kScalar || IsDevice(target) || row.target.dtype() == "torch.Size") return;
    row.Add(Severity::kError, "The scalar parameters of NPU and Bench are inconsistent.");
    if (row.target.statistic(kMax).IsNone() && !target.scalar.IsNone()) {  // The cells do not show these values.
      row.Add(Severity::kPass,
              Format("NPU has {}, Bench has {}.", target.scalar.ToString(), row.pair->golden->scalar.ToString()));
    }
  }

  // No norm shows these differences, so none of msprobe's rules sees them.
  static void CheckPlainValues(Row& row, const Difference& difference) {
    const Value& target = *row.pair->target;
    if (row.is_output && difference.kind == Kind::kScalar && !IsDevice(target)) {
      const StatisticDiff diff = StatisticDiff::Of(target.scalar, row.pair->golden->scalar);
      const bool rounding = target.scalar.type() == Scalar::Type::kFloat && diff.percent && *diff.percent <= 0.1;
      if (!rounding) row.Add(Severity::kWarning, "The scalar outputs of NPU and Bench are inconsistent.");
    } else if (row.TruthDiffers()) {
      row.Add(Severity::kWarning, "The boolean values of NPU and Bench are inconsistent.");
    }
  }

  static void CheckDtype(Row& row) {
    const std::optional<DType> target = row.pair->target->dtype();
    const std::optional<DType> golden = row.pair->golden->dtype();
    if (row.target.dtype() == row.golden.dtype() || (target && target == golden)) return;
    if (target && golden && !IsExact(*target) && Info(*target).kind == Info(*golden).kind) {
      row.Add(Severity::kPass, "The dtype of NPU and Bench differ in precision.");
    } else {
      row.Add(Severity::kError, "The dtype of NPU and Bench are inconsistent.");
    }
  }

  static void CheckChecksums(Row& row, const Difference& difference) {
    const std::string target = row.target.Checksum();
    const std::string golden = row.golden.Checksum();
    if (target == golden) return CheckScalar(row, difference);
    if (target == kAbsent || golden == kAbsent) {
      row.Add(Severity::kWarning, "The parameter of NPU does not match the bench.");
    } else if (!IsDevice(*row.pair->target)) {
      row.Add(Severity::kError, "The CRC-32 value of NPU differs from that of the bench.");
    }
  }

  // What keeps a row from passing even where msprobe's rules are silent or switched off.
  void CheckCompared(Row& row, const Difference& difference, bool checked) const {
    const ValuePair& pair = *row.pair;
    if (difference.kind == Kind::kType) {
      constexpr std::string_view kOneTensor = "Not compared: only one side is a tensor.";
      if (row.severity == Severity::kPass) row.Add(Severity::kWarning, kOneTensor);
      // From statistics and checksums, the older editions have a verdict of their own for this.
      if (basis_ == Detail::kElements) row.gap = kOneTensor;
    }
    if (!pair.target->IsTensor() || !pair.golden->IsTensor()) return;
    const bool lacks_checksum = basis_ == Detail::kChecksums && pair.target->elements() > 0 &&
                                (pair.target->checksum.empty() || pair.golden->checksum.empty());
    row.compared = !difference.Lacking() && !lacks_checksum && pair.target->elements() + pair.golden->elements() > 0;
    if (lacks_checksum) {
      row.AddGap(Severity::kWarning, "Not compared: the tensor has no checksum.");
    } else if (difference.Lacking()) {
      row.AddGap(difference.skip == Skip::kUnreadable ? Severity::kError : Severity::kWarning,
                 Format("Not compared: {}.", SkipReason(runs_, runs_.pairing.IndexOf(pair))));
    } else if (!checked && (difference.kind == Kind::kSize || row.metrics.shapes_differ)) {
      row.Add(Severity::kError, "The shape of NPU and Bench are inconsistent.");
    } else if (difference.kind == Kind::kNonFinite && row.severity != Severity::kError &&
               (checked || exemption_ == Exemption::kRules)) {
      row.Add(Severity::kError, "NPU and Bench have nan or inf in different places, or of different signs.");
    }
  }

  const MeasuredRuns& runs_;
  std::span<Row> rows_;
  Detail basis_;
  Exemption exemption_;
  bool damaged_;
};

}  // namespace

void Judge(const MeasuredRuns& runs, const OpPair& op, std::span<Row> rows) { OpJudge(runs, op, rows).Run(); }

}  // namespace opdiff::msprobe
