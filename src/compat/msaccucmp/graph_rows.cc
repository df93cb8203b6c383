#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_rows.h"

namespace opdiff::msaccucmp {
namespace {

using ascend::RuleOp;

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

  // Whether it has any.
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
