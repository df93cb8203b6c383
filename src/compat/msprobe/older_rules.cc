// msprobe 1.1 and 8.x judge rows by rules of their own, colour them, and write an advisor's file.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/rules.h"
#include "diagnose/difference.h"

namespace opdiff::msprobe {
namespace {

constexpr std::string_view kShapesDiffer = "The shape of NPU and Bench are inconsistent.";

void Suspect(Row& row, std::string_view verdict, Severity severity) {
  row.verdict = verdict;
  row.severity = severity;
  row.suspect = true;
}

bool FarApart(const Row& row, Edition edition, size_t statistic) {
  const StatisticDiff& diff = row.diffs[statistic];
  // 1.1 counts booleans as 0 and 1.
  if (edition == Edition::k1 && row.target.statistic(statistic).type() == Scalar::Type::kBool) return diff.word != "0";
  if (!diff.word.empty()) return diff.numeric && diff.word != "0";
  const double target = std::abs(row.target.statistic(statistic).Number().value_or(0));
  const double golden = std::abs(row.golden.statistic(statistic).Number().value_or(0));
  return std::abs(diff.diff) / (std::max(target, golden) + 1e-10) > 0.5;
}

void JudgeStatistics(Row& row, Edition edition, bool argument_differs) {
  const bool shapes_differ = row.pair->target->shape() != row.pair->golden->shape();
  // No diff shows that texts, slices or sizes differ.
  bool doubtful = shapes_differ || row.TruthDiffers() || (argument_differs && !row.diffs[kMax].numeric);
  for (size_t i = 0; i < kStatisticCount; ++i) doubtful = doubtful || FarApart(row, edition, i);
  row.verdict = "";
  if (!doubtful) return;
  Suspect(row, "Warning", Severity::kWarning);
  row.AddLine(edition == Edition::k1 ? "Need double check api accuracy." : "Need double check api accuracy. ");
  if (shapes_differ) row.AddLine(kShapesDiffer);
}

void JudgeElements(Row& row, Difference::Kind kind, bool argument_differs) {
  const std::optional<double> cosine = row.metrics.numbers[MetricCells::kCosine];
  const double error = row.metrics.numbers[MetricCells::kMaxAbsolute].value_or(0);
  // The cosine of a 0-d tensor shows only its sign, which is no ground for a "Yes".
  row.verdict = cosine && !row.pair->target->shape().empty() ? "Yes" : "None";
  if (row.metrics.shapes_differ || kind == Difference::Kind::kSize) {
    Suspect(row, "Unmatched", Severity::kError);
    row.AddLine(kShapesDiffer);
  } else if (kind == Difference::Kind::kNonFinite) {
    Suspect(row, "No", Severity::kError);
    row.AddLine("NPU and Bench have nan or inf in different places, or of different signs.");
  } else if (cosine && std::isnan(*cosine)) {
    Suspect(row, "No", Severity::kError);
    row.AddLine("There is no cosine, since one side is all zeros.");
  } else if (cosine && (*cosine < 0.9 || error > 1 || (*cosine < 0.99 && error > 0.001))) {
    Suspect(row, "No", Severity::kError);
  } else if (argument_differs) {
    row.severity = Severity::kWarning;
    row.AddLine("The scalar parameters of NPU and Bench are inconsistent.");
  }
}

void JudgeChecksums(Row& row, bool argument_differs) {
  row.verdict = "pass";
  if (argument_differs || (row.target.Checksum() != row.golden.Checksum() && !IsDevice(*row.pair->target))) {
    Suspect(row, "Different", Severity::kError);
  }
}

void JudgePair(const MeasuredRuns& runs, Edition edition, Row& row) {
  const Difference::Kind kind = DifferenceOf(runs.pairing, runs.measurements, runs.pairing.IndexOf(*row.pair)).kind;
  const bool argument_differs =
      kind == Difference::Kind::kType || (kind == Difference::Kind::kScalar && !IsDevice(*row.pair->target));
  if (runs.measurements.basis == Detail::kElements) {
    JudgeElements(row, kind, argument_differs);
  } else if (runs.measurements.basis == Detail::kChecksums) {
    JudgeChecksums(row, argument_differs);
  } else {
    JudgeStatistics(row, edition, argument_differs);
  }
}

// Stands for a cell without a number. Every comparison with it is false, and fmin and fmax pass over it.
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

// The cells that the rules read.
struct Figures {
  double error = kNoNumber;  // It is the error of the maximum, or the largest error of an element.
  double percent = kNoNumber;
  double thousandth = kNoNumber;
  double cosine = kNoNumber;
};

Figures FiguresOf(const Row& row) {
  const StatisticDiff& diff = row.diffs[kMax];
  if (diff.numeric && diff.word == "0") return {0, 0};
  if (diff.word.ends_with("inf")) return {std::numeric_limits<double>::infinity()};
  if (diff.word.empty()) return {std::abs(diff.diff), diff.percent.value_or(kNoNumber)};
  const auto metric = [&](MetricCells::Column column) { return row.metrics.numbers[column].value_or(kNoNumber); };
  return {metric(MetricCells::kMaxAbsolute), kNoNumber, metric(MetricCells::kThousandth), metric(MetricCells::kCosine)};
}

// A rule fires if any input allows it, so the best input of each column stands for all. Errors count from above 1.
struct BestInputs : Figures {
  bool any = false;

  void Add(const Figures& input) {
    if (std::isnan(input.error)) return;
    any = true;
    if (input.error > 1) error = std::fmin(error, input.error);
    percent = std::fmin(percent, input.percent);
    thousandth = std::fmax(thousandth, input.thousandth);
    cosine = std::fmax(cosine, input.cosine);
  }
};

struct Marker {
  Row& row;
  bool explains;

  // Red rules come first, since a red row gets no yellow message.
  void operator()(Fill fill, bool applies, std::string_view message) const {
    if (!applies || (row.fill == Fill::kRed && fill != Fill::kRed)) return;
    row.fill = fill;
    if (explains) row.AddLine(message);
  }
};

void MarkOutput(const Marker& mark, const Figures& in, const Figures& out) {
  mark(Fill::kRed, in.thousandth > 0.9 && out.thousandth < 0.6,
       "The input/parameter's one thousandth err ratio exceeds 0.9, while the output's is below 0.6");
  mark(Fill::kRed, out.percent > 50, "maximum relative error exceeds 0.5");
  mark(Fill::kYellow, out.error >= 10 * in.error,
       "maximum absolute error of both input/parameters and output exceed 1, with the output larger by an order of "
       "magnitude");
  mark(Fill::kYellow, in.thousandth - out.thousandth > 0.1,
       "The output's one thousandth err ratio decreases by more than 0.1 compared to the input/parameter's");
  mark(Fill::kYellow, in.cosine - out.cosine > 0.1,
       "The output's cosine decreases by more than 0.1 compared to the input/parameter's");
  mark(Fill::kYellow, out.percent > 10 && in.percent < 1,
       "The output's maximum relative error exceeds 0.1, while the input/parameter's is below 0.01");
}

bool MayBeNondeterministic(const Operator& op) {
  constexpr std::string_view kTypes[] = {"conv2d", "conv3d", "matmul", "nll_loss", "layer_norm", "lstm"};
  return std::any_of(std::begin(kTypes), std::end(kTypes), [&](auto type) { return Contains(op.type, type); });
}

std::string_view Advice(const Operator& op, const Value& value) {
  if (op.kind == OpKind::kSaved)
    return "This saved value is the first to differ. Save values earlier to find its cause.";
  if (op.phase != Phase::kParameterGradient && value.role == Role::kParameter) {
    return "A parameter already differs. Check that both runs load the same weights and update them alike.";
  }
  if (op.phase == Phase::kForward && value.role == Role::kInput) {
    return "An input already differs, so the fault is upstream. Trace where it comes from, and suspect an in-place "
           "operator or corrupted memory.";
  }
  if (op.phase == Phase::kBackward && value.role == Role::kInput) {
    return "A gradient arrives wrong. Look at the forward pass that it belongs to.";
  }
  if (MayBeNondeterministic(op)) {
    return "This operator may be non-deterministic. Run both sides again in deterministic mode before you suspect it.";
  }
  return op.phase == Phase::kForward
             ? "No input fails but an output does. Check this operator's forward computation."
             : "No input fails but a gradient does. Check this operator's backward computation.";
}

}  // namespace

void JudgeAsOlder(const MeasuredRuns& runs, Edition edition, std::span<Row> rows) {
  for (Row& row : rows) {
    row.messages.clear();
    row.severity = Severity::kPass;
    if (row.gap.empty() || row.compared || row.metrics.shapes_differ) JudgePair(runs, edition, row);
    if (!row.gap.empty()) {
      if (!row.suspect) row.verdict = runs.measurements.basis == Detail::kElements ? "None" : kAbsent;
      row.severity = std::max(row.severity, Severity::kWarning);
      row.AddLine(row.gap);
    }
    if (edition == Edition::k8 && row.RequiresGradDiffers()) row.AddLine("Requires_grad inconsistent. ");
  }
}

void Highlight(Edition edition, std::span<Row> rows) {
  BestInputs inputs;
  for (const Row& row : rows) {
    if (!row.is_output) inputs.Add(FiguresOf(row));
  }
  for (Row& row : rows) {
    const Marker mark{row, edition == Edition::k8};
    const Figures figures = FiguresOf(row);
    const bool nonfinite = row.target.HasNonFiniteExtreme();
    mark(Fill::kRed, nonfinite, "maximum or minimum is nan, -inf, or inf");
    mark(Fill::kRed, !nonfinite && figures.error > 1e10, "maximum absolute error exceeds 1e+10");
    if (row.is_output && inputs.any) MarkOutput(mark, inputs, figures);
    mark(Fill::kYellow, edition == Edition::k8 && row.RequiresGradDiffers(), "requires_grad is inconsistent");
    if (row.fill == Fill::kNone && !row.gap.empty()) row.fill = Fill::kYellow;
  }
}

void Advisor::Note(const Row& row, uint64_t line) {
  not_compared_ += row.gap.empty() ? 0 : 1;
  if (!row.suspect || line > line_) return;
  line_ = line;
  suspect_ = row.pair->target;
}

void Advisor::Merge(const Advisor& other) {
  not_compared_ += other.not_compared_;
  if (other.line_ >= line_) return;
  line_ = other.line_;
  suspect_ = other.suspect_;
}

std::string Advisor::Text(const Run& target, Edition edition) const {
  const auto lines = [](std::string_view line, std::string_view name, std::string_view advice) {
    return Format("Line: {}\nSuspect Nodes: {}\nExpert Advice: {}\n", line, Printable(name), advice);
  };
  if (suspect_ != nullptr) {
    std::string scratch;
    return lines(std::to_string(line_), Side(suspect_).Name(target, edition, scratch),
                 Advice(target.OperatorOf(*suspect_), *suspect_));
  }
  if (not_compared_ == 0) return lines("NA", "NA", "Every row meets the accuracy rule.");
  return lines("NA", "NA",
               Format("No row fails, but {} could not be compared, so the runs may still differ. See the table.",
                      Counted(not_compared_, "row")));
}

}  // namespace opdiff::msprobe
