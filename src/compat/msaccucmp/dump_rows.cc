#include "compat/msaccucmp/dump_rows.h"

#include <algorithm>

#include "base/fail.h"
#include "compat/msaccucmp/custom_converters.h"
#include "compat/msaccucmp/dump_cells.h"
#include "compat/msaccucmp/metric_columns.h"
#include "match/by_origin.h"

namespace opdiff::msaccucmp {
namespace {

// The main command takes more: it can pair by name alone.
void RequireGraphs(const ascend::DumpRuns& runs, const GraphPaths& graphs) {
  const std::string& target = runs.target.origin;
  const std::string& golden = runs.golden.origin;
  if (!runs.target_dumps->is_device()) {
    if (graphs.Any()) return;
    Fail(
        "{}: holds a model's outputs, as {} does; if it is the quantized model, add -q, or else run: opdiff TARGET "
        "GOLDEN",
        target, golden);
  }
  if (!runs.golden_dumps->is_device() && graphs.target.empty()) {
    Fail("{}: holds a device's dumps, and {} a model's outputs; add -f with the graph that pairs them", target, golden);
  }
  if (runs.golden_dumps->is_device() && !graphs.target.empty() && graphs.golden.empty()) {
    Fail("{}: holds a device's dumps too; add -cf with the graph of its build, or leave out -f", golden);
  }
}

class NamePlanner {
 public:
  explicit NamePlanner(const PairedDumps& dumps)
      : dumps_(dumps), runs_(dumps.runs), goldens_(*runs_.golden_dumps), taken_(goldens_.records().size()) {}

  std::vector<RowPlan> Plan() && {
    const std::vector<ascend::Record>& targets = runs_.target_dumps->records();
    for (size_t i = 0; i < targets.size(); ++i) AddTarget(i, targets[i]);
    size_t index = targets.size();
    for (const ascend::Record& golden : goldens_.records()) {
      if (taken_[goldens_.IndexOf(golden)]) continue;
      const std::string& name = NameOf(golden);
      AddOpRow({.index = index++, .op_name = name, .names = std::make_shared<RowNames>(RowNames{"*", name})},
               Format("[{0}] There is no the my output dump file for the op \"{0}\".", name));
    }
    return std::move(rows_);
  }

 private:
  // The rows of an operator's inputs, or of its outputs.
  struct List {
    std::vector<RowPlan> rows;
    std::string reason;  // Why none of them can be compared.
    bool counts_differ = false;
  };

  static const std::string& NameOf(const ascend::Record& record) { return record.sliced ? record.name : record.key; }

  void AddOpRow(RowPlan row, std::string reason) {
    row.op_type = kNotComputed;
    row.reason = std::move(reason);
    rows_.push_back(std::move(row));
  }

  List PlanList(RowPlan row, const ascend::Record& golden, bool outputs) const {
    const std::vector<const Value*> values = DumpedValues(runs_, runs_.target.ops[runs_.op_places[row.index]], outputs);
    const size_t golden_count = (outputs ? golden.outputs : golden.inputs).size();
    const std::string_view noun = outputs ? "output" : "input";
    if (values.size() != golden_count) {
      return {
          {},
          Format("[{}] The number of {} does not match ({} vs {}).", row.op_name, noun, values.size(), golden_count),
          true};
    }
    if (values.empty()) return {{}, Format("[{0}] There is no {1}. Skip the {0}:{1}.", row.op_name, noun)};
    List list;
    for (const Value* value : values) {
      row.value = value;
      row.reason = ShapeMismatch(dumps_, row);
      list.rows.push_back(row);
    }
    const auto usable = [](const RowPlan& planned) { return planned.reason.empty(); };
    if (std::ranges::none_of(list.rows, usable)) list.reason = list.rows[0].reason;
    return list;
  }

  void AddTarget(size_t index, const ascend::Record& target) {
    const bool two_files = runs_.target_dumps->is_one_file() && goldens_.is_one_file();
    const ascend::Record* golden =
        two_files ? &goldens_.records().front() : goldens_.FindSame(target, *runs_.target_dumps);
    const std::string& name = NameOf(target);
    const RowPlan row{.index = index,
                      .op_type = target.renamed ? std::string(kNotComputed) : target.type,
                      .op_name = name,
                      .names = std::make_shared<RowNames>(RowNames{name, golden != nullptr ? NameOf(*golden) : "*"})};
    if (golden == nullptr) {
      return AddOpRow(row, Format("[{0}] There is no the ground truth dump file for the op \"{0}\".", name));
    }
    taken_[goldens_.IndexOf(*golden)] = true;
    if (!target.problem.empty() || !golden->problem.empty()) {
      return AddOpRow(row, target.problem.empty() ? golden->problem : target.problem);
    }
    List lists[] = {PlanList(row, *golden, false), PlanList(row, *golden, true)};
    if (!lists[0].reason.empty() && !lists[1].reason.empty())
      return AddOpRow(row, lists[0].reason + "," + lists[1].reason);
    for (List& list : lists) {
      if (list.counts_differ) AddOpRow(row, list.reason);
      std::ranges::move(list.rows, std::back_inserter(rows_));
    }
  }

  const PairedDumps& dumps_;
  const ascend::DumpRuns& runs_;
  const ascend::DumpSet& goldens_;
  std::vector<bool> taken_;
  std::vector<RowPlan> rows_;
};

}  // namespace

PairedDumps PairDumps(const RunPlace& target, const RunPlace& golden, const CompareFlags& flags, WorkerPool& pool) {
  if (flags.separate_slices && flags.graphs.Any()) {
    Fail("-ffts has no effect with a graph, where an operator's slices are always joined; leave it out");
  }
  const ascend::PairingOptions options{.graphs = flags.graphs,
                                       .literal = true,
                                       .join_named_slices = !flags.separate_slices,
                                       .converters = LoadCustomConverters(flags.custom_scripts)};
  PairedDumps dumps{ascend::ReadDumpRuns(target, golden, options, pool)};
  const ascend::DumpRuns& runs = dumps.runs;
  RequireGraphs(runs, flags.graphs);
  dumps.pairing = PairByOrigin(runs.target, runs.golden, runs.partners, runs.same_operators);
  for (const auto* messages : {&runs.target.warnings, &runs.golden.warnings, &runs.target.gaps}) {
    dumps.warnings.insert(dumps.warnings.end(), messages->begin(), messages->end());
  }
  if (runs.lacks_quantization_graph) {
    dumps.warnings.push_back(Format("{}: is a quantized model's, but {} seems to hold the original's outputs; add -q",
                                    runs.rules->file, runs.golden.origin));
  }
  return dumps;
}

std::string RowPlan::TensorIndex() const {
  return Format("{}:{}:{}", op_name, value->role == Role::kOutput ? "output" : "input", value->slot);
}

std::vector<const Value*> DumpedValues(const ascend::DumpRuns& runs, const Operator& op, bool outputs) {
  std::vector<const Value*> values;
  for (const Value& value : op.values) {
    if ((value.role == Role::kOutput) == outputs && runs.sources[value.id].item != nullptr) values.push_back(&value);
  }
  std::ranges::sort(values, {}, [&](const Value* value) { return runs.sources[value->id].item->index; });
  return values;
}

std::vector<RowPlan> PlanRowsByName(const PairedDumps& dumps) { return NamePlanner(dumps).Plan(); }

}  // namespace opdiff::msaccucmp
