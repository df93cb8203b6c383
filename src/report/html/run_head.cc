#include <cmath>

#include "diagnose/records.h"
#include "report/html/page_data.h"

namespace opdiff::html {
namespace {

// Findings beyond these still show by the states of their tensors.
constexpr size_t kMarksKept = 1000;

// A value of the target as the page finds it: its operator, and how many of that one's tensors come before it. The
// second is null for a scalar.
Json Address(const Pairing& pairing, size_t pair_index) {
  const ValuePair& pair = pairing.values[pair_index];
  const auto first = pairing.values.begin() + pairing.ops[pair.target->op].first_value;
  const auto before = std::count_if(first, pairing.values.begin() + static_cast<ptrdiff_t>(pair_index),
                                    [](const ValuePair& other) { return other.HasTensor(); });
  return Json::Object({{"op", pair.target->op}, {"tensor", pair.HasTensor() ? Json(before) : Json()}});
}

Json AxisJson(const view::GridAxis& axis) {
  return Json::Object({{"axis", axis.axis}, {"length", axis.length}, {"step", axis.step}, {"cells", axis.cells()}});
}

// Cells are thousandths of the hottest, which keeps a grid small.
Json HeatJson(const view::TensorView& view) {
  double hottest = 0;
  for (const double cell : view.heat) hottest = std::isfinite(cell) ? std::max(hottest, cell) : hottest;
  const auto level = [&](double cell) {
    if (!std::isfinite(cell)) return Json(cell);
    return Json(cell == 0 ? 0 : std::max(1L, std::lround(1000 * (cell / hottest))));
  };
  return Json::Object({{"rows", AxisJson(view.rows)},
                       {"columns", AxisJson(view.columns)},
                       {"hottest", hottest},
                       {"cells", Json::Each(view.heat, level)}});
}

Json ViewJson(const std::optional<view::TensorView>& view) {
  if (!view) return {};
  const auto element = [&](const pattern::Element& worst) {
    return Json::List({pattern::Coordinates(view->shape, worst.index), worst.actual, worst.reference});
  };
  return Json::Object({{"shape", Json::Each(view->shape)},
                       {"read", view->elements_read},
                       {"nonfinite", view->nonfinite},
                       {"rms", view->reference_rms},
                       {"heat", HeatJson(*view)},
                       {"low", view->low},
                       {"high", view->high},
                       {"targetCounts", Json::Each(view->actual_counts)},
                       {"referenceCounts", Json::Each(view->reference_counts)},
                       {"jointCounts", Json::Each(view->joint_counts)},
                       {"worst", Json::Each(view->worst, element)}});
}

}  // namespace

Json StackJson(const CallSite& stack) {
  return Json::Each(stack, [](const Frame& frame) {
    return frame.file.empty() ? Json::List({frame.text, ""})
                              : Json::List({frame.file + ":" + std::to_string(frame.line), frame.code});
  });
}

Json RunHeadJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides) {
  const auto mark = [&](const Finding& finding) {
    const uint32_t site = runs.target.OperatorOf(*runs.pairing.values[finding.pair].target).call_site;
    return Json::Object({{"op", finding.op},
                         {"tensor", finding.tensor},
                         {"at", Address(runs.pairing, finding.pair)},
                         {"stack", site == kNoIndex ? Json() : StackJson(runs.target.call_sites[site])}});
  };
  const auto inside = [&](const Inside& one) {
    return Json::Object({{"at", Address(runs.pairing, one.pair)},
                         {"complex", one.complex},
                         {"golden", ViewJson(one.against_golden)},
                         {"replay", ViewJson(one.against_replay)}});
  };
  const auto findings = std::span(diagnosis.findings).first(std::min(diagnosis.findings.size(), kMarksKept));
  return Json::Object({{"targetOperators", runs.target.ops.size()},
                       {"hasEdges", runs.target.compiled},
                       {"hasElements", runs.measurements.basis == Detail::kElements},
                       {"marks", Json::Each(findings, mark)},
                       {"insides", Json::Each(insides, inside)}});
}

}  // namespace opdiff::html
