#include "models/onnx/untouched.h"

#include <algorithm>

#include "base/format.h"
#include "diagnose/finding.h"
#include "diagnose/rounding.h"

namespace opdiff {
namespace {

// Other kernels round otherwise, so the untouched run has noise of its own, of about the same size.
constexpr double kMargin = 3;
constexpr double kWideSlack = 2e-4;
constexpr double kQuantizedSlack = 0.02;
constexpr double kNarrowRoundings = 10;
constexpr double kTippedShare = 0.02;

}  // namespace

std::vector<OutputGap> MeasureGaps(const StoredValues& untouched, const Inspection& inspection, WorkerPool& pool) {
  const PairedGraphs& graphs = inspection.graphs();
  const double slack = std::max(inspection.quantized() ? kQuantizedSlack : kWideSlack,
                                kNarrowRoundings * Floor(NarrowestFloat(graphs.runs().pairing)));
  std::vector<OutputGap> gaps;
  for (const OnnxPort& output : graphs.target().graph().outputs) {
    const auto partner = graphs.partners().find(output.name);
    if (partner == graphs.partners().end() || !untouched.at(output.name).IsTensor()) continue;
    const TensorPtr real = graphs.target().Numbers(output.name, untouched.at(output.name));
    const TensorPtr exposed = graphs.target().Numbers(output.name);
    const TensorPtr golden = graphs.golden().Numbers(partner->second);
    OutputGap gap{output.name, MeasureOutput(output.name, real, golden, pool),
                  MeasureOutput(output.name, exposed, golden, pool),
                  OutputGap::Error(MeasureOutput(output.name, real, exposed, pool))};
    gap.limit = kMargin * OutputGap::Error(gap.inspected) + (gap.untouched.exact ? kTippedShare : slack);
    gaps.push_back(std::move(gap));
  }
  return gaps;
}

std::optional<std::string> JudgeGaps(const std::vector<OutputGap>& gaps, Optimization level,
                                     const Inspection& inspection, Diagnosis& diagnosis) {
  const MeasuredRuns& runs = inspection.graphs().runs();
  const OutputGap* widest = nullptr;
  for (const OutputGap& gap : gaps) {
    const size_t pair = inspection.graphs().PairIndex(gap.tensor);
    Assessment& assessment = diagnosis.values[pair];
    const bool tolerated = assessment.reason == Reason::kTolerance && gap.untouched.error <= assessment.expected_error;
    if (gap.Unexplained() && diagnosis.findings.empty() && assessment.state <= State::kRounding && !tolerated) {
      Finding finding = MakeFinding(runs, runs.pairing.ops[runs.pairing.values[pair].target->op], pair, Cause::kKernel);
      finding.error = OutputGap::Error(gap.untouched);
      finding.expected_error = gap.limit;
      finding.particulars = Format(
          "it is wrong only when the model runs untouched, at optimization level {}, and not while its nodes are "
          "watched; suspect the runtime's optimizer or its reuse of memory, and try each --optimization level",
          Name(level));
      diagnosis.findings.push_back(std::move(finding));
      assessment = {gap.limit, State::kFaulty};
      return std::nullopt;
    }
    if (widest == nullptr || gap.gap > widest->gap) widest = &gap;
  }
  if (widest == nullptr || widest->gap <= kWideSlack) return std::nullopt;
  return Format(
      "Watching its nodes moves the target's output {} by {:.2g}%; the errors of the outputs are those of the "
      "untouched model.",
      widest->tensor, 100 * widest->gap);
}

}  // namespace opdiff
