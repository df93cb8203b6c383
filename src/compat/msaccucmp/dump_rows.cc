#include "compat/msaccucmp/dump_rows.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/user_scripts.h"

namespace opdiff::msaccucmp {
namespace {

using ascend::RuleOp;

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

std::string Joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text.append(&item == items.data() ? "" : ",").append(item);
  return text;
}

bool ReadsCodes(const RuleOp& op) {
  return op.type == "AscendDequant" || op.name.ends_with("_dequant_layer") || op.name.ends_with("AscendDequant") ||
         op.name.ends_with("_dequant");
}

class GraphPlanner {
 public:
  GraphPlanner(PairedDumps& dumps, const CompareFlags& flags)
      : dumps_(dumps), runs_(dumps.runs), rules_(*runs_.rules), flags_(flags) {
    for (const RuleOp& op : rules_.ops) largest_id_ = std::max(largest_id_, op.id);
  }

  std::vector<RowPlan> Plan(bool every_op) && {
    CheckChoice();
    for (size_t index = 0; index < rules_.groups.size(); ++index) {
      const ascend::Group& group = rules_.groups[index];
      if (std::ranges::none_of(group.ops, [&](uint32_t op) { return IsChosen(rules_.ops[op].id); })) continue;
      group_ = {.index = index, .names = std::make_shared<RowNames>(NamesOf(rules_, group))};
      if (every_op) {
        for (const uint32_t op : group.ops) {
          if (!AddTensors(op)) AddOpRow(op, "");
        }
      } else if (group.l1 && group.ops.size() > 1) {
        AddL1Group(group);
      } else {
        AddGroup(group);
      }
    }
    return std::move(rows_);
  }

 private:
  void CheckChoice() {
    const std::optional<IdRange>& range = flags_.range;
    if (range && (std::max(range->start, range->end.value_or(1)) > largest_id_ || range->step >= largest_id_)) {
      Fail("{}: its largest operator id is {}; keep the start and the end of -r within that, and its step below",
           rules_.file, largest_id_);
    }
    std::vector<std::string> beyond;
    for (const int64_t id : flags_.selected) {
      if (id > largest_id_) beyond.push_back(std::to_string(id));
    }
    if (beyond.empty()) return;
    dumps_.warnings.push_back(
        Format("{}: its largest operator id is {}, so -s cannot select {}", rules_.file, largest_id_, Listed(beyond)));
  }

  bool IsChosen(int64_t id) const {
    if (!flags_.range) return flags_.selected.empty() || std::ranges::binary_search(flags_.selected, id);
    const IdRange& range = *flags_.range;
    const int64_t end = range.end.value_or(largest_id_);
    return id == end || (id >= range.start && id < end && (id - range.start) % range.step == 0);
  }

  const ascend::Record* RecordOf(uint32_t op) const { return runs_.target_dumps->Find(rules_.ops[op].name); }

  RowPlan& AddRow(uint32_t op) {
    RowPlan& row = rows_.emplace_back(group_);
    row.rule = &rules_.ops[op];
    row.op_type = row.rule->type;
    row.op_name = row.rule->name;
    return row;
  }

  void AddOpRow(uint32_t op, std::string reason) { AddRow(op).reason = std::move(reason); }

  // Adds the rows of an operator's tensors, and returns true if it has any.
  bool AddTensors(uint32_t op) {
    if (RecordOf(op) == nullptr) return false;
    const size_t before = rows_.size();
    const RuleOp& rule = rules_.ops[op];
    for (const bool outputs : {false, true}) {
      if (outputs ? rule.type == "AscendQuant" : ReadsCodes(rule)) continue;
      for (const Value* value : DumpedValues(runs_, runs_.target.ops[runs_.op_places[op]], outputs)) {
        if (runs_.target_dumps->is_device() || value->slot == "0") AddRow(op).value = value;
      }
    }
    return rows_.size() > before;
  }

  void AddDumpedOp(uint32_t op) {
    const ascend::Record& record = *RecordOf(op);
    if (AddTensors(op)) return;
    if (!record.problem.empty()) return AddOpRow(op, record.problem);
    if (record.inputs.empty() && record.outputs.empty()) {
      AddOpRow(op, Format("[{}] The dump file {} holds no tensor.", rules_.ops[op].name, record.file));
    }
  }

  void AddGroup(const ascend::Group& group) {
    std::vector<std::string> reasons;
    bool compared = false;
    for (const uint32_t index : group.ops) {
      const RuleOp& op = rules_.ops[index];
      if (op.between_quantizers) continue;
      if (group.ops.size() > 1 && op.IsInner()) {
        reasons.push_back(Format("[{}] The op is inner node for multi to multi relation.Skip the op.", op.name));
      } else if (RecordOf(index) == nullptr) {
        reasons.push_back(
            Format("[{0}] There is no dump file for my output operator \"{0}\". The type is {1}.", op.name, op.type));
      } else {
        AddDumpedOp(index);
        compared = true;
      }
    }
    if (!compared && !reasons.empty()) AddOpRow(group.ops[0], Joined(reasons));
  }

  void AddL1Group(const ascend::Group& group) {
    std::vector<uint32_t> dumped = group.ops;
    std::erase_if(dumped, [&](uint32_t op) { return RecordOf(op) == nullptr; });
    if (dumped.empty()) return AddOpRow(group.ops[0], "The fusion operator list is empty");
    std::ranges::stable_sort(dumped, {}, [&](uint32_t op) { return RecordOf(op)->timestamp; });
    const RuleOp& first = rules_.ops[dumped.front()];
    const RuleOp& last = rules_.ops[dumped.back()];
    if (first.originals != last.originals && !first.between_quantizers) AddDumpedOp(dumped.front());
    if (!last.between_quantizers) AddDumpedOp(dumped.back());
  }

  PairedDumps& dumps_;
  const ascend::DumpRuns& runs_;
  const ascend::Rules& rules_;
  const CompareFlags& flags_;
  int64_t largest_id_ = 0;
  RowPlan group_;  // What the rows of the group in hand share.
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
  ascend::DumpSide own = ascend::ReadSide(target, true, options, pool);
  PairedDumps dumps{ascend::PairSides(std::move(own), ascend::ReadSide(golden, false, options, pool), options)};
  const ascend::DumpRuns& runs = dumps.runs;
  RequireGraphs(runs, flags.graphs);
  dumps.pairing = std::move(dumps.runs.pairing);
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

RowNames NamesOf(const ascend::Rules& rules, const ascend::Group& group) {
  std::unordered_map<std::string, size_t> places;
  std::vector<std::string> originals;
  std::vector<std::string> names;
  for (const uint32_t index : group.ops) {
    const RuleOp& op = rules.ops[index];
    const auto [place, is_new] = places.try_emplace(Joined(op.originals), places.size());
    if (is_new) {
      originals.push_back(place->first);
      names.push_back(op.name);
    } else {
      names[place->second].append(",").append(op.name);
    }
  }
  const std::string golden = Joined(originals);
  return {Joined(names), golden.empty() ? "*" : golden};
}

std::vector<RowPlan> PlanRowsByGraph(PairedDumps& dumps, const CompareFlags& flags, bool every_op) {
  return GraphPlanner(dumps, flags).Plan(every_op);
}

}  // namespace opdiff::msaccucmp
