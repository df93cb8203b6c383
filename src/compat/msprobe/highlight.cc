#include "compat/msprobe/highlight.h"

#include <cmath>
#include <limits>

namespace opdiff::msprobe {
namespace {

// Stands for a cell without a number. Every comparison with it is false, and fmin and fmax pass over it.
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

// The cells that the rules read.
struct Figures {
  double error = kNoNumber;  // Of the maximum, or the largest of any element.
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

}  // namespace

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

}  // namespace opdiff::msprobe
