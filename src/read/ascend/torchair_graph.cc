#include "read/ascend/torchair_graph.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/draft.h"

namespace opdiff::ascend {
namespace {

// An operator of the saved graph, and one of its outputs.
using Output = std::pair<uint32_t, int64_t>;

Output OutputOf(const Edge& edge) { return {edge.op, edge.index}; }

// What the dumped operators have written so far, by the edges that stand for it.
class Written {
 public:
  void Add(const Item& output, std::string edge) {
    if (output.tensor.address != 0) by_address_[output.tensor.address] = outputs_.size();
    outputs_.emplace_back(&output, std::move(edge));
  }

  // Returns an empty text if no dumped operator wrote it. Without addresses, only the last few outputs are tried.
  std::string EdgeOf(const Item& input) const {
    constexpr size_t kOutputsTried = 8;
    if (input.tensor.address != 0) {
      const auto found = by_address_.find(input.tensor.address);
      if (found == by_address_.end()) return "";
      const auto& [output, edge] = outputs_[found->second];
      return output->tensor.payload.size_bytes == input.tensor.payload.size_bytes ? edge : "";
    }
    for (size_t at = outputs_.size(); at-- > outputs_.size() - std::min(outputs_.size(), kOutputsTried);) {
      const auto& [output, edge] = outputs_[at];
      if (output->tensor.shape == input.tensor.shape && HoldSameBytes(*output, input)) return edge;
    }
    return "";
  }

 private:
  std::vector<std::pair<const Item*, std::string>> outputs_;
  std::unordered_map<uint64_t, size_t> by_address_;
};

// Makes the graph that ran. A dumped operator that nothing explains is left out, and so gets a message later.
class Fuser {
 public:
  Fuser(const SourceGraph& source, const DumpSet& dumps)
      : source_(source), ops_(source.rules().ops), dumps_(dumps), owners_(ops_.size()), readers_(ops_.size()) {
    for (uint32_t index = 0; index < ops_.size(); ++index) {
      for (const Edge& edge : ops_[index].inputs) {
        if (edge.op != kNoIndex) readers_[edge.op].emplace(edge.index, index);
      }
    }
  }

  Rules Fuse() && {
    FindGroups();
    for (auto& [record, members] : groups_) {
      AbsorbReaders(*record, members);
      const std::vector<Output> outputs = OutputsOf(*record, members);
      for (size_t i = 0; i < outputs.size(); ++i) edges_[outputs[i]] = Format("{}:{}", record->name, i);
    }
    for (uint32_t index = 0; index < ops_.size(); ++index) {
      if (owners_[index] == nullptr) made_.push_back(MakeOp(ops_[index].name, ops_[index].type, {index}, {}));
    }
    for (const Record& record : dumps_.records()) {
      if (groups_.contains(&record)) {
        AddGroup(record, groups_[&record]);
      } else if (IsOneOf(record.type, {"Cast", "TransData"}) && record.inputs.size() == 1) {
        AddCopy(record);
      } else {
        continue;
      }
      for (const Item& output : record.outputs) written_.Add(output, Format("{}:{}", record.name, output.index));
    }
    std::erase_if(made_, [](const GraphOp& op) { return op.inputs.size() == 1 && op.inputs[0].empty(); });
    return MakeRules({.origin = source_.rules().file, .graphs = {{.ops = std::move(made_)}}}, std::nullopt);
  }

 private:
  using Members = std::vector<uint32_t>;

  // An operator that has a dump under its own name is in no other's group.
  void FindGroups() {
    std::vector<std::pair<const Record*, Members>> named;
    for (const Record& record : dumps_.records()) named.emplace_back(&record, source_.OriginalsOf(record.name));
    std::ranges::stable_sort(named, {}, [](const auto& group) { return group.second.size(); });
    for (auto& [record, members] : named) {
      if (members.empty() || std::ranges::any_of(members, [&](uint32_t op) { return owners_[op] != nullptr; }))
        continue;
      for (const uint32_t op : members) owners_[op] = record;
      groups_[record] = std::move(members);
    }
  }

  static bool Has(const Members& members, uint32_t op) { return std::ranges::binary_search(members, op); }

  std::vector<Output> InputsOf(const Members& members) const {
    std::vector<Output> inputs;
    for (const uint32_t member : members) {
      for (const Edge& edge : ops_[member].inputs) {
        if (!Has(members, edge.op)) inputs.push_back(OutputOf(edge));
      }
    }
    return inputs;
  }

  // A product that takes in the addition of its bias keeps its name. Only its further input tells.
  void AbsorbReaders(const Record& record, Members& members) {
    const auto given = std::ranges::count_if(record.inputs, [](const Item& item) { return !item.tensor.is_null; });
    while (std::ssize(InputsOf(members)) < given && readers_[members.back()].size() == 1) {
      const uint32_t reader = readers_[members.back()].begin()->second;
      if (reader <= members.back() || owners_[reader] != nullptr || !ops_[reader].Computes()) return;
      owners_[reader] = &record;
      members.push_back(reader);
    }
  }

  // Returns those of the last member, and before them any that others read, if the dump has so many.
  std::vector<Output> OutputsOf(const Record& record, const Members& members) const {
    std::vector<Output> outputs;
    for (const uint32_t member : std::span(members).first(members.size() - 1)) {
      for (const auto& [index, reader] : readers_[member]) {
        if (!Has(members, reader) && (outputs.empty() || outputs.back() != Output(member, index)))
          outputs.emplace_back(member, index);
      }
    }
    const size_t own = ops_[members.back()].outputs.size();
    if (outputs.size() + own != record.outputs.size()) outputs.clear();
    for (size_t index = 0; index < own; ++index) outputs.emplace_back(members.back(), index);
    return outputs;
  }

  std::string EdgeOf(const Output& output) const {
    if (const auto found = edges_.find(output); found != edges_.end()) return found->second;
    // No operator has a name with a line break, so this edge leads nowhere.
    if (output.first == kNoIndex) return "\n:0";
    return Format("{}{}:{}", ops_[output.first].name, owners_[output.first] != nullptr ? "\n" : "", output.second);
  }

  // The shapes are left out, since those of the saved graph are not the stored ones.
  GraphOp MakeOp(const std::string& name, const std::string& type, const Members& members, const Record& record) const {
    GraphOp op{.name = name, .type = type, .id = members.back()};
    Attribute originals{.key = "_datadump_original_op_names", .is_list = true};
    for (const uint32_t member : members) originals.texts.push_back(ops_[member].name);
    op.attributes.items.push_back(std::move(originals));
    for (const Output& input : FitInputs(InputsOf(members), record.inputs.size())) op.inputs.push_back(EdgeOf(input));
    for (const auto& [member, index] : OutputsOf(record, members)) {
      op.output_descriptors.emplace_back().attributes.items = {{"_datadump_origin_name", {ops_[member].name}},
                                                               {"_datadump_origin_output_index", {}, {index}}};
    }
    return op;
  }

  // The compiler turns constants into attributes, and hands a fused operator each tensor once.
  std::vector<Output> FitInputs(std::vector<Output> inputs, size_t dumped) const {
    const auto drop = [&](const auto& is_spare) {
      for (size_t at = inputs.size(); at-- > 0 && dumped > 0 && inputs.size() > dumped;) {
        if (is_spare(inputs[at])) inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(at));
      }
    };
    drop([&](const Output& input) { return input.first != kNoIndex && ops_[input.first].IsConstant(); });
    drop([&](const Output& input) { return std::ranges::count(inputs, input) > 1; });
    return inputs;
  }

  void AddGroup(const Record& record, const Members& members) {
    GraphOp op = MakeOp(record.name, record.type, members, record);
    const bool may_differ = op.inputs.size() == record.inputs.size() && (members.size() > 1 || !copies_.empty());
    for (size_t i = 0; may_differ && i < op.inputs.size(); ++i) {
      const std::string read = written_.EdgeOf(record.inputs[i]);
      if (read.empty() || read == op.inputs[i]) continue;
      const auto copy = copies_.find(read);
      Copy* first = copy == copies_.end() ? nullptr : &copies_.at(copy->second.first);
      // Nothing says in which order a fused operator takes its inputs.
      const std::string& source = first == nullptr ? read : made_[first->op].inputs[0];
      const auto later = std::find(op.inputs.begin() + static_cast<ptrdiff_t>(i), op.inputs.end(), source);
      if (members.size() > 1 && later != op.inputs.end()) std::swap(*later, op.inputs[i]);
      if (first == nullptr || (first->is_read && source != op.inputs[i])) continue;
      made_[first->op].inputs[0] = std::exchange(op.inputs[i], read);
      first->is_read = true;
    }
    made_.push_back(std::move(op));
  }

  // An inserted copy lies on the edge of its reader, or else after the operator that wrote its input.
  void AddCopy(const Record& record) {
    const std::string read = written_.EdgeOf(record.inputs[0]);
    const std::string edge = record.name + ":0";
    const auto before = copies_.find(read);
    copies_[edge] = {made_.size(), before == copies_.end() ? edge : before->second.first};
    made_.push_back({.name = record.name,
                     .type = record.type,
                     .inputs = {read},
                     .output_descriptors = {{}},
                     .attributes = {{{.key = "_datadump_original_op_names", .is_list = true}}}});
  }

  struct Copy {
    size_t op = 0;
    std::string first;  // The edge of the first in a chain of copies.
    bool is_read = false;
  };

  const SourceGraph& source_;
  const std::vector<RuleOp>& ops_;
  const DumpSet& dumps_;
  std::vector<const Record*> owners_;                            // By the saved graph's operator,
  std::vector<std::set<std::pair<int64_t, uint32_t>>> readers_;  // and who reads each of its outputs.
  std::map<const Record*, Members> groups_;
  std::map<Output, std::string> edges_;
  std::map<std::string, Copy> copies_;  // By the edge of their output.
  Written written_;
  std::vector<GraphOp> made_;
};

// The model's inputs and weights have no dump of their own. This is each as its first reader got it.
std::map<std::string, const Item*> FindModelInputs(const Rules& rules, const DumpSet& dumps) {
  std::map<std::string, const Item*> inputs;
  for (const uint32_t index : rules.order) {
    const RuleOp& op = rules.ops[index];
    const Record* record = dumps.Find(op.name);
    for (size_t i = 0; record != nullptr && record->inputs.size() == op.inputs.size() && i < op.inputs.size(); ++i) {
      const Edge& edge = op.inputs[i];
      if (edge.op != kNoIndex && rules.ops[edge.op].IsModelInput() && !record->inputs[i].overwritten)
        inputs.emplace(edge.producer, &record->inputs[i]);
    }
  }
  return inputs;
}

void AddModelInputs(const std::map<std::string, const Item*>& inputs, DumpSet& dumps) {
  std::vector<Record> records;
  for (const auto& [name, item] : inputs) {
    if (dumps.Find(name) != nullptr) continue;
    records.push_back({.key = name, .name = name, .type = "Data", .file = item->file, .outputs = {*item}});
    records.back().outputs[0].index = 0;
  }
  dumps.Prepend(std::move(records));
}

// The input of an FX node that is its operator's input `position`. Their orders may differ, so the shape must tell.
const Item* FindFxInput(const Record& node, const RuleOp& op, size_t position, const DumpTensor& tensor) {
  const Shape& shape = tensor.original_shape.empty() ? tensor.shape : tensor.original_shape;
  const auto fits = [&](const Item& item) { return item.tensor.shape == shape; };
  // A node that only hands on its input puts its own name on the operator before it.
  if (node.inputs.size() == 1 && node.outputs.size() == 1 && HoldSameBytes(node.inputs[0], node.outputs[0]))
    return nullptr;
  if (std::ranges::count_if(node.inputs, fits) == 1) return &*std::ranges::find_if(node.inputs, fits);
  const bool same_order = node.inputs.size() == op.inputs.size() && node.type != "rsub";
  return same_order && fits(node.inputs[position]) ? &node.inputs[position] : nullptr;
}

// Keeps of the FX nodes' inputs only those that the model was given, as the others are outputs too.
void KeepModelInputs(const SourceGraph& source, const std::map<std::string, const Item*>& of_target, DumpSet& nodes) {
  std::map<std::string, const Item*> inputs;
  for (const RuleOp& op : source.rules().ops) {
    const Record* node = nodes.Find(source.FxNodeOf(op));
    for (size_t i = 0; node != nullptr && i < op.inputs.size(); ++i) {
      const auto given = of_target.find(op.inputs[i].producer);
      if (given == of_target.end() || inputs.contains(given->first)) continue;
      if (const Item* input = FindFxInput(*node, op, i, given->second->tensor)) inputs[given->first] = input;
    }
  }
  AddModelInputs(inputs, nodes);
  for (const Record& node : nodes.records()) nodes.Editable(node).inputs.clear();
}

void LeadToFx(const SourceGraph& source, Rules& rules) {
  std::unordered_map<std::string_view, const RuleOp*> by_name;
  for (const RuleOp& op : source.rules().ops) by_name.emplace(op.name, &op);
  for (RuleOp& op : rules.ops) {
    if (op.IsModelInput()) continue;
    std::vector<std::string> nodes;
    for (const std::string& original : op.originals) {
      const auto found = by_name.find(original);
      std::string node = found == by_name.end() ? "" : source.FxNodeOf(*found->second);
      if (!node.empty()) nodes.push_back(std::move(node));
    }
    if (!nodes.empty()) op.originals = std::move(nodes);
    for (RuleOutput& output : op.outputs) {
      const OutputName* tensor = source.FxTensorOf({output.own.op, output.own.index});
      std::tie(output.own.op, output.own.index) = tensor != nullptr ? *tensor : OutputName();
      output.own.assumed = false;
    }
  }
  TraceCopies(rules);
}

bool Reads(const Record& node, const Item& tensor) {
  return std::ranges::any_of(node.inputs, [&](const Item& input) { return HoldSameBytes(input, tensor); });
}

// A node that the other side lacks is vouched for only by a later one that takes in its result. FX dumps have no
// edges, so the bytes must tell. `other` is what messages call that side.
void NoteLooseNode(DumpSet& nodes, const std::function<bool(const std::string&)>& in_other, const std::string& other) {
  std::vector<const Record*> vouched;  // The latest is first.
  for (auto node = nodes.records().rbegin(); node != nodes.records().rend(); ++node) {
    const auto is_taken_in = [&](const Item& output) {
      return std::any_of(vouched.rbegin(), vouched.rend(), [&](const Record* later) { return Reads(*later, output); });
    };
    if (in_other(node->name) || std::ranges::any_of(node->outputs, is_taken_in)) {
      vouched.push_back(&*node);
      continue;
    }
    // A copy into a cache makes nothing new. The last node is the model's result, whatever it makes.
    const auto is_handed_on = [&](const Item& output) { return Reads(*node, output); };
    const bool is_last = node == nodes.records().rbegin();
    if (!is_last && std::ranges::all_of(node->outputs, is_handed_on)) continue;
    return nodes.AddLoss(Format("{}: {} {}, for which {} has no operator; check that both are the same model",
                                nodes.origin(), is_last ? "ends with" : "has the result", node->name, other));
  }
}

void NoteLooseNode(DumpSet& nodes, const DumpSet& other) {
  NoteLooseNode(
      nodes, [&](const std::string& name) { return other.Find(name) != nullptr; }, other.origin());
}

void LinkToFx(const SourceGraph& source, DumpSide& target, DumpSet& nodes) {
  std::set<std::string> in_graph;
  for (const RuleOp& op : source.rules().ops) in_graph.insert(source.FxNodeOf(op));
  NoteLooseNode(
      nodes, [&](const std::string& name) { return in_graph.contains(name); }, source.rules().file);
  Rules rules = target.graph ? std::move(*target.graph) : Fuser(source, *target.dumps).Fuse();
  KeepModelInputs(source, FindModelInputs(rules, *target.dumps), nodes);
  LeadToFx(source, rules);
  target.graph = std::move(rules);
}

bool AreOneBuild(const DumpSet& target, const DumpSet& golden) {
  const auto in_golden = [&](const Record& record) { return golden.FindSame(record, target) != nullptr; };
  return target.records().size() == golden.records().size() && std::ranges::all_of(target.records(), in_golden);
}

void LinkToDevice(const SourceGraph& source, DumpSide& target, DumpSide& golden) {
  Rules rules = Fuser(source, *target.dumps).Fuse();
  if (AreOneBuild(*target.dumps, *golden.dumps)) {
    // Names pair these, so a graph that lacks some would only lose them.
    const std::vector<const Record*> records = RecordsOf(rules, *target.dumps);
    if (records.size() - std::ranges::count(records, nullptr) == target.dumps->records().size())
      target.graph = std::move(rules);
    return;
  }
  const SourceGraph other(golden.source_graph.empty() ? target.source_graph : golden.source_graph);
  const auto named = [](const Edge& edge) { return OutputName(edge.producer, edge.index); };
  if (!std::ranges::equal(source.rules().results, other.rules().results, {}, named, named)) {
    golden.dumps->AddLoss(Format("{}: returns other tensors than {}; check that both are the same model",
                                 other.rules().file, source.rules().file));
  }
  target.graph = std::move(rules);
  golden.graph = Fuser(other, *golden.dumps).Fuse();
  AddModelInputs(FindModelInputs(*golden.graph, *golden.dumps), *golden.dumps);
}

}  // namespace

SourceGraph::SourceGraph(const Path& file) {
  const CompiledModel model = ReadCompiledModel(file);
  rules_ = MakeRules(model, std::nullopt);
  for (uint32_t index = 0; index < rules_.ops.size(); ++index) {
    by_spelling_.emplace(FileSpelling(rules_.ops[index].name), index);
    longest_name_ = std::max(longest_name_, rules_.ops[index].name.size());
  }
  constexpr std::string_view kMark = ".OUTPUT.";
  for (const GraphOp& op : model.graphs[0].ops) {
    for (int64_t index = 0; index < std::ssize(op.output_descriptors); ++index) {
      const std::string_view name = op.output_descriptors[index].attributes.Text("_fx_tensor_name");
      const size_t mark = name.rfind(kMark);
      const std::optional<int64_t> output =
          mark == name.npos ? std::nullopt : ParseCount(name.substr(mark + kMark.size()));
      if (output) fx_tensors_[{op.name, index}] = {std::string(name.substr(0, mark)), *output};
    }
  }
}

std::vector<uint32_t> SourceGraph::OriginalsOf(std::string_view name) const {
  // A graph's names are short, and this bounds the search where one is not.
  constexpr size_t kLongestPart = 256;
  const std::string whole = FileSpelling(name);
  if (const auto found = by_spelling_.find(whole); found != by_spelling_.end()) return {found->second};
  std::set<uint32_t> originals;
  for (size_t start = 0; start < whole.size();) {
    std::string part = whole.substr(start, std::min(longest_name_, kLongestPart));
    while (!part.empty() && !by_spelling_.contains(part)) part.pop_back();
    if (part.empty()) return {};
    originals.insert(by_spelling_.at(part));
    start += part.size();
  }
  return {originals.begin(), originals.end()};
}

const OutputName* SourceGraph::FxTensorOf(const OutputName& output) const {
  const auto found = fx_tensors_.find(output);
  return found == fx_tensors_.end() ? nullptr : &found->second;
}

std::string SourceGraph::FxNodeOf(const RuleOp& op) const {
  const auto found = fx_tensors_.lower_bound({op.name, 0});
  return found != fx_tensors_.end() && found->first.first == op.name ? found->second.first : "";
}

void LinkTorchAir(DumpSide& target, DumpSide& golden) {
  if (target.is_fx && golden.is_fx) {
    NoteLooseNode(*target.dumps, *golden.dumps);
    NoteLooseNode(*golden.dumps, *target.dumps);
  }
  if (!target.dumps->is_device()) return;
  if (golden.is_fx && target.source_graph.empty()) {
    Fail(
        "{}: has no graph that names the FX nodes in {}; keep its dynamo_original_*.txt in msprobe_ge_dump, with the "
        "folders as they were dumped",
        target.dumps->origin(), golden.dumps->origin());
  }
  if (golden.is_fx) return LinkToFx(SourceGraph(target.source_graph), target, *golden.dumps);
  if (!target.source_graph.empty() && !target.graph && golden.dumps->is_device())
    LinkToDevice(SourceGraph(target.source_graph), target, golden);
}

}  // namespace opdiff::ascend
