#include "report/html/page_data.h"

#include <cmath>

#include "compare/judged_runs.h"
#include "diagnose/findings.h"
#include "report/evidence_lines.h"
#include "report/html/packing.h"
#include "report/report_files.h"
#include "report/words.h"

namespace opdiff::html {
namespace {

constexpr size_t kBlockOperators = 4096;

class Writer {
 public:
  Writer(const MeasuredRuns& runs, const Diagnosis& diagnosis, std::span<const uint32_t> op_by_value)
      : runs_(runs), diagnosis_(diagnosis), op_by_value_(op_by_value) {}

  void AddOperator(size_t index) {
    const OpPair& pair = runs_.pairing.ops[index];
    const Operator& op = pair.Either();
    Json arguments = Json::List();
    uint32_t tensors = 0;
    for (const ValuePair& value : runs_.pairing.ValuesOf(pair)) {
      if (value.HasTensor()) {
        AddTensor(pair, value);
        ++tensors;
      } else if (!value.Either().IsNone() || (value.golden != nullptr && !value.golden->IsNone())) {
        arguments.Append(Argument(op, value));
      }
    }
    names_.Append(op.name);
    ops_.StartRow();
    ops_.Integer("tensorCount", tensors);
    ops_.Item("type", Text(op.type));
    ops_.Item("kind", Text(kKinds[static_cast<size_t>(op.kind)]));
    ops_.Item("phase", Text(op.phase == Phase::kForward ? "forward" : "backward"));
    ops_.Item("pairedBy", Text(Name(pair.reason)));
    ops_.Item("arguments", dictionary_.Add(arguments));
    ops_.Item("golden", Counterparts(pair));
    // These are the target's alone. Its operators come first, so a row is named by its number plus 1, and none by 0.
    const bool own = pair.target != nullptr;
    ops_.Integer("parent", own && op.parent != kNoIndex ? op.parent + 1 : 0);
    ops_.Item("parentName", own && op.parent == kNoIndex ? Text(op.parent_name) : 0);
    ops_.Item("stack", own ? Stack(op.call_site) : 0);
    const auto& originals = runs_.target.originals;
    ops_.Item("fused", own && index < originals.size() ? dictionary_.Add(Json::Each(originals[index])) : 0);
  }

  std::string Finish() const {
    std::string columns;
    ops_.AppendColumns(columns);
    tensors_.AppendColumns(columns);
    return Pack(Json::Object({{"names", names_},
                              {"items", dictionary_.items()},
                              {"tables", Json::List({ops_.Layout(), tensors_.Layout()})}}),
                columns);
  }

 private:
  static constexpr std::string_view kKinds[] = {"call", "module", "saved"};
  static constexpr std::string_view kRoles[] = {"input", "parameter", "output"};

  uint32_t Text(std::string_view text) { return text.empty() ? 0 : dictionary_.Add(text); }

  // Null where it is one operator of the same name.
  uint32_t Counterparts(const OpPair& pair) {
    const std::vector<std::string> names = GoldenNames(runs_, pair);
    if (pair.target != nullptr && names.size() == 1 && names[0] == pair.target->name) return 0;
    return dictionary_.Add(Json::Each(names));
  }

  uint32_t Stack(uint32_t call_site) {
    if (call_site == kNoIndex) return 0;
    uint32_t& item = stacks_[call_site];
    if (item == 0) item = dictionary_.Add(StackJson(runs_.target.call_sites[call_site]));
    return item;
  }

  Json Argument(const Operator& op, const ValuePair& pair) const {
    const auto text = [](const Value* value) { return value != nullptr ? Json(value->scalar.ToString()) : Json(); };
    return Json::List({Label(op, pair.Either()), text(pair.target), text(pair.golden),
                       Name(diagnosis_.values[runs_.pairing.IndexOf(pair)].state)});
  }

  // "float32 [2, 3]".
  uint32_t Form(const Value* value) {
    if (value == nullptr) return 0;
    if (!value->IsTensor()) return Text(value->scalar.ToString());
    uint32_t& item = forms_[value->signature];
    if (item == 0) {
      const std::string type(value->DTypeName());
      item = Text(type + " " + ShapeText(value->shape()));
    }
    return item;
  }

  // The page joins a tensor's name from its operator's and a suffix, which repeats. A name of the golden's that is
  // not the same is kept whole.
  void AddNames(const OpPair& op, const ValuePair& pair) {
    const Value& value = pair.Either();
    const Run& run = pair.target != nullptr ? runs_.target : runs_.golden;
    name_.clear();
    run.AppendName(name_, value);
    golden_name_.clear();
    if (pair.golden != nullptr) runs_.golden.AppendName(golden_name_, *pair.golden);
    const std::string_view suffix = std::string_view(name_).substr(run.OperatorOf(value).name.size());
    const bool same = golden_name_.starts_with(op.Either().name) &&
                      std::string_view(golden_name_).substr(op.Either().name.size()) == suffix;
    tensors_.Item("suffix", Text(suffix));
    tensors_.Item("goldenName", same ? 0 : Text(golden_name_));
    tensors_.Item("alias", value.id < run.tensor_names.size() ? Text(run.tensor_names[value.id]) : 0);
    tensors_.Item("label", Text(Label(run.OperatorOf(value), value)));
    tensors_.Item("role", Text(kRoles[static_cast<size_t>(value.role)]));
  }

  void AddMeasures(size_t index) {
    const Difference difference = DifferenceOf(runs_.pairing, runs_.measurements, index);
    const Replay* replay = diagnosis_.evidence.ReplayOf(index);
    const Metrics* metrics = difference.metrics;
    tensors_.Real("error", difference.HasError() ? difference.error : kUnknown);
    tensors_.Real("expected", diagnosis_.values[index].expected_error);
    tensors_.Real("own", replay != nullptr ? replay->error : kUnknown);
    tensors_.Real("ownLimit", replay != nullptr ? replay->limit : kUnknown);
    tensors_.Integer("onGoldenInputs", replay != nullptr && replay->on_golden_inputs ? 1 : 0);
    tensors_.Real("cosine", metrics != nullptr ? metrics->cosine : kUnknown);
    tensors_.Real("maxAbs", metrics != nullptr ? metrics->max_absolute_error : kUnknown);
  }

  // A bit says which are there, since a recorded NaN is news.
  void AddStatistics(const ValuePair& pair) {
    constexpr std::string_view kColumns[] = {"max",       "min",       "mean",       "norm",
                                             "goldenMax", "goldenMin", "goldenMean", "goldenNorm"};
    uint32_t recorded = 0;
    for (size_t i = 0; i < std::size(kColumns); ++i) {
      const Value* value = i < kStatisticCount ? pair.target : pair.golden;
      const std::optional<double> number =
          value != nullptr ? value->statistics[i % kStatisticCount].Number() : std::nullopt;
      tensors_.Real(kColumns[i], number.value_or(kUnknown));
      if (number) recorded |= 1U << i;
    }
    tensors_.Integer("recorded", recorded);
  }

  void AddTensor(const OpPair& op, const ValuePair& pair) {
    const size_t index = runs_.pairing.IndexOf(pair);
    const Assessment& assessment = diagnosis_.values[index];
    tensors_.StartRow();
    AddNames(op, pair);
    tensors_.Item("state", Text(Name(assessment.state)));
    tensors_.Item("note", assessment.state == State::kNotCompared ? Text(SkipReason(runs_, index))
                                                                  : Text(Why(assessment.reason)));
    tensors_.Item("form", Form(pair.target));
    tensors_.Item("goldenForm", Form(pair.golden));
    const uint32_t producer = pair.target != nullptr ? pair.target->producer : kNoIndex;
    tensors_.Integer("producer", producer < op_by_value_.size() ? op_by_value_[producer] + 1 : 0);
    AddMeasures(index);
    AddStatistics(pair);
  }

  const MeasuredRuns& runs_;
  const Diagnosis& diagnosis_;
  std::span<const uint32_t> op_by_value_;
  Json names_ = Json::List();
  Dictionary dictionary_;
  Table ops_;
  Table tensors_;
  std::unordered_map<const Signature*, uint32_t> forms_;
  std::unordered_map<uint32_t, uint32_t> stacks_;
  std::string name_;
  std::string golden_name_;
};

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

// summary.json has them all.
constexpr size_t kItemsKept = 1000;
// Beyond these, a tensor keeps in the page the state that its own run gave it.
constexpr size_t kRevisionsKept = 100'000;

template <typename Item>
std::span<const Item> First(const std::vector<Item>& items, size_t count = kItemsKept) {
  return std::span(items).first(std::min(items.size(), count));
}

Json LinesJson(const std::vector<EvidenceLine>& lines) {
  return Json::Each(lines, [](const EvidenceLine& line) { return Json::List({line.label, line.text}); });
}

Json FindingJson(const Finding& finding, const Result& result) {
  const auto place = [](const Place& other) {
    return Json::Object({{"run", other.run.ToString()}, {"op", other.op}, {"tensor", other.tensor}});
  };
  return Json::Object({{"run", finding.run.ToString()},
                       {"op", finding.op},
                       {"tensor", finding.tensor},
                       {"label", finding.label},
                       {"goldenOps", Json::Each(finding.golden_ops)},
                       {"cause", Name(finding.cause)},
                       {"lines", LinesJson(FindingLines(finding, result))},
                       {"places", Json::Each(First(finding.places), place)},
                       {"placeCount", finding.places.size()}});
}

// The lists may be cut, so their sizes are here too.
Json AllCountsJson(const Result& result) {
  Json counts = CountsJson(result.counts);
  counts.Add("inheriting", result.findings.empty() ? 0 : result.inheriting);
  counts.Add("findings", result.findings.size());
  counts.Add("gaps", result.gaps.size());
  counts.Add("warnings", result.warnings.size());
  return counts;
}

Json ModelsJson(const ModelQuality& models) {
  const auto output = [](const OutputQuality& one) {
    return Json::Object({{"name", one.name},
                         {"error", one.error},
                         {"agreeing", one.agreeing},
                         {"rows", one.rows},
                         {"exact", one.exact},
                         {"divergence", one.Divergence()}});
  };
  const auto cost = [](const LayerCost& one) {
    return Json::Object({{"op", one.op},
                         {"precision", one.precision},
                         {"error", one.error},
                         {"effect", one.output_error},
                         {"remaining", one.remaining_error}});
  };
  // The seed is text, since JavaScript's numbers hold only 53 bits.
  return Json::Object({{"outputs", Json::Each(First(models.outputs), output)},
                       {"costliest", Json::Each(First(models.costliest), cost)},
                       {"seed", models.seed ? std::to_string(*models.seed) : ""},
                       {"notes", Json::Each(First(models.notes))}});
}

// A cell's state is a letter, and its error is in hundredths of a decade, which keeps a thousand rows small.
Json MapRowJson(const RankMap::Row& row) {
  constexpr std::string_view kLetters = "erfinnnn";
  std::string states;
  for (const Cell& cell : row.cells) states += kLetters[static_cast<size_t>(cell.state)];
  const auto error = [](const Cell& cell) {
    const double level = 100 * std::log10(static_cast<double>(cell.error));
    return std::isfinite(level) ? Json(std::lround(level)) : Json(level);
  };
  const auto event = [](const RankMap::Event& one) {
    return Json::Object({{"op", one.op}, {"name", one.name}, {"from", one.from < 0 ? Json() : Json(one.from)}});
  };
  return Json::Object({{"run", row.run.ToString()},
                       {"step", row.run.step},
                       {"rank", row.run.rank},
                       {"ops", row.ops},
                       {"states", states},
                       {"errors", Json::Each(row.cells, error)},
                       {"events", Json::Each(row.events, event)}});
}

Json RankMapJson(const RankMap& map) {
  return Json::Object({{"rows", Json::Each(map.rows, MapRowJson)}, {"stepsLeftOut", map.steps_left_out}});
}

Json RevisionJson(const Revision& revision) {
  return Json::List({revision.run.ToString(), revision.tensor, Name(revision.state)});
}

}  // namespace

std::vector<std::string> PackOperators(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool) {
  std::vector<uint32_t> op_by_value;
  if (runs.target.compiled) {
    for (const Operator& op : runs.target.ops) {
      for (const Value& value : op.values) op_by_value.push_back(value.op);
    }
  }
  const size_t count = runs.pairing.ops.size();
  std::vector<std::string> blocks((count + kBlockOperators - 1) / kBlockOperators);
  pool.ForEach(blocks.size(), [&](size_t i) {
    const size_t first = i * kBlockOperators;
    Writer writer(runs, diagnosis, op_by_value);
    for (size_t op = first; op < std::min(count, first + kBlockOperators); ++op) writer.AddOperator(op);
    blocks[i] = writer.Finish();
  });
  return blocks;
}

Json StackJson(const CallSite& stack) {
  return Json::Each(stack, [](const Frame& frame) {
    return frame.file.empty() ? Json::List({frame.text, ""})
                              : Json::List({frame.file + ":" + std::to_string(frame.line), frame.code});
  });
}

Json RunHeadJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides,
                 const Json& port) {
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
                       {"insides", Json::Each(insides, inside)},
                       {"port", port}});
}

Json ResultJson(const Result& result) {
  const auto finding = [&](const Finding& one) { return FindingJson(one, result); };
  const auto explained = [&](const Explained& one) {
    return Json::Object(
        {{"run", one.run.ToString()}, {"op", one.op}, {"lines", LinesJson(ExplainedLines(one, result))}});
  };
  return Json::Object({{"verdict", Name(result.verdict)},
                       {"headline", Headline(result)},
                       {"rounding", Rounding(result)},
                       {"loose", result.loose},
                       {"statisticsAlone", result.basis == Detail::kStatistics},
                       {"largestError", result.largest_error},
                       {"largestErrorTensor", result.largest_error_tensor},
                       {"counts", AllCountsJson(result)},
                       {"models", ModelsJson(result.models)},
                       {"findings", Json::Each(First(result.findings), finding)},
                       {"layouts", Json::Each(LayoutLines(result.layouts))},
                       {"revisions", Json::Each(First(result.revisions, kRevisionsKept), RevisionJson)},
                       {"rankMap", RankMapJson(result.rank_map)},
                       {"gaps", Json::Each(First(result.gaps))},
                       {"warnings", Json::Each(First(result.warnings))},
                       {"explained", Json::Each(result.explained, explained)}});
}

}  // namespace opdiff::html
