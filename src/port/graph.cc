#include "port/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <list>
#include <unordered_set>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/blocks.h"

namespace opdiff::port {
namespace {

// A tensor whose making was not recorded may come from so many of the latest in its module.
constexpr size_t kGuessedEdges = 10;

bool HasElements(const Value& value) { return value.IsTensor() && value.dtype() && value.elements() > 0; }

// A hash that a tensor keeps when it is transposed, repeated or widened. It is zero if it would tell nothing.
uint64_t RangeOf(const Value& value) {
  const auto of = [&](Statistic which) { return value.statistics[which].Number().value_or(0); };
  if (!(of(kMax) > of(kMin)) || !std::isfinite(of(kMax) - of(kMin))) return 0;
  const auto mean = static_cast<uint64_t>(std::lround(4096 * (of(kMean) - of(kMin)) / (of(kMax) - of(kMin))));
  return Mix(Mix(mean, std::bit_cast<uint64_t>(of(kMax))), std::bit_cast<uint64_t>(of(kMin) + 0.0));
}

bool TakesOnlyShape(const Operator& op) {
  const std::string_view type = op.traits->type;
  return type == "shape" || type == "size" ||
         (op.Has(Trait::kOverwrites) && (type.ends_with("like") || type.starts_with("new")));
}

std::string WithoutDigits(std::string_view name) {
  std::string rest(name);
  std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
  return rest;
}

// A pass begins where the first outermost module is entered again. Among taps, it begins with the token ids.
std::vector<size_t> PassStarts(const Run& run) {
  std::vector<size_t> starts = {0};
  const auto first_module = std::ranges::find_if(run.ops, IsModelCall);
  if (first_module == run.ops.end()) {
    const Operator& first = run.ops[0];
    const bool has_ids = first.kind == OpKind::kSaved && !first.values.empty() && HoldsIntegers(first.values[0]);
    for (size_t op = 1; op < run.ops.size() && has_ids; ++op) {
      if (run.ops[op].stem == first.stem) starts.push_back(op);
    }
    return starts;
  }
  std::vector<size_t> first_within(run.ops.size(), SIZE_MAX);
  for (size_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    const size_t first = first_within[index] = std::min(first_within[index], index);
    if (op.parent != kNoIndex) first_within[op.parent] = std::min(first_within[op.parent], first);
    if (IsModelCall(op) && op.stem == first_module->stem && &op != &*first_module && first > starts.back())
      starts.push_back(first);
  }
  return starts;
}

class GraphBuilder {
 public:
  void AddPass(const Run& run, std::span<const Operator> ops) {
    graph_.passes.push_back({&run, ops});
    if (run_ != &run) outputs_.assign(run.value_count(), kNoIndex);
    run_ = &run;
    scopes_.clear();
    counts_.clear();
    by_content_.clear();
    by_range_.clear();
    cursor_ = order_.begin();
    for (const Operator& op : ops) {
      if (!IsForward(op)) continue;
      const auto index = static_cast<uint32_t>(&op - run.ops.data());
      if (op.kind == OpKind::kModule) {
        // A dump of outputs alone does not say what a module was given.
        const bool is_bare =
            Enter(index).made.empty() && std::ranges::count(op.values, Role::kInput, &Value::role) == 0;
        AddOutputs(op, Enter(index).place, Enter(is_bare ? op.parent : index).Sources());
      } else {
        const Place place = PlaceOf(op);
        std::vector<uint32_t> inputs = AddInputs(op, place);
        if (TakesOnlyShape(op)) inputs.clear();
        AddOutputs(op, place, op.kind == OpKind::kSaved && !run.saved ? Enter(op.parent).Sources() : inputs);
      }
    }
    // What a run ends with is no result if it was cut short.
    if (run.gaps.empty() || ops.data() + ops.size() != run.ops.data() + run.ops.size())
      NoteResults(graph_.passes.back());
  }

  Graph Finish() && {
    Graph graph{.passes = std::move(graph_.passes), .node_by_value = std::move(graph_.node_by_value)};
    std::vector<uint32_t> units(graph_.units.size(), kNoIndex);
    std::vector<uint32_t> nodes(graph_.nodes.size());
    for (const uint32_t unit : order_) {
      units[unit] = static_cast<uint32_t>(graph.units.size());
      for (uint32_t& node : graph.units.emplace_back(std::move(graph_.units[unit])).nodes) {
        nodes[node] = static_cast<uint32_t>(graph.nodes.size());
        graph.nodes.emplace_back(std::move(graph_.nodes[node])).unit = units[unit];
        node = nodes[node];
      }
    }
    for (uint32_t index = 0; index < graph.units.size(); ++index) {
      uint32_t& parent = graph.units[index].parent;
      parent = parent != kNoIndex && units[parent] > index ? units[parent] : kNoIndex;
    }
    for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
      std::vector<uint32_t>& inputs = graph.nodes[index].inputs;
      for (uint32_t& input : inputs) input = nodes[input];
      // A cache brings later tensors of an earlier pass.
      std::erase_if(inputs, [&](uint32_t input) { return input >= index; });
      for (const uint32_t input : inputs) graph.nodes[input].readers.push_back(index);
    }
    for (auto& [value, node] : graph.node_by_value) node = nodes[node];
    for (Pass& pass : graph.passes) {
      for (Pass::Result& result : pass.results) result.node = nodes[result.node];
    }
    return graph;
  }

 private:
  // Hashes of where something stands in the program: `key` is the same in each pass, and `site` in each layer too.
  struct Place {
    uint64_t key = 0;
    uint64_t site = 0;

    Place Of(const Value& value) const {
      const auto with = [&](uint64_t hash) { return Mix(Mix(hash, value.slot), static_cast<uint64_t>(value.role)); };
      return {Mix(with(key), value.DTypeName()), with(site)};
    }
  };

  // A module that is running, or what lies outside all modules.
  struct Scope {
    Place place;
    uint32_t unit = kNoIndex;
    std::vector<uint32_t> given;
    std::vector<uint32_t> made;

    std::vector<uint32_t> Sources() const {
      std::vector<uint32_t> sources = given;
      sources.insert(sources.end(), made.end() - static_cast<ptrdiff_t>(std::min(made.size(), kGuessedEdges)),
                     made.end());
      return sources;
    }
  };

  // A prompt and a single token may take other branches, so calls are counted by their line.
  Place PlaceOf(const Operator& op) {
    const Place around = Enter(op.parent).place;
    const bool has_line =
        op.kind == OpKind::kCall && op.call_site != kNoIndex && !run_->call_sites[op.call_site].empty();
    const auto line = static_cast<uint64_t>(has_line ? run_->call_sites[op.call_site][0].line : 0);
    const uint64_t key = Mix(Mix(around.key, op.stem), line);
    const uint64_t count = counts_[key]++;
    // A graph's nodes are numbered throughout, so they are counted in the module that they came from.
    if (const auto home = run_->homes.find(static_cast<uint32_t>(&op - run_->ops.data())); home != run_->homes.end())
      return {Mix(key, count),
              Mix(Mix(Mix(0, WithoutDigits(home->second)), op.type), counts_[Mix(Mix(0, home->second), op.type)]++)};
    const bool repeats_by_layer = op.kind == OpKind::kSaved || op.parent == kNoIndex;
    return {Mix(key, count), Mix(Mix(Mix(around.site, WithoutDigits(op.stem)), line), repeats_by_layer ? 0 : count)};
  }

  // A module's record follows those of its calls, but its inputs came before them.
  Scope& Enter(uint32_t module) {
    if (const auto found = scopes_.find(module); found != scopes_.end()) return found->second;
    if (module == kNoIndex) return scopes_[module];
    const Operator& op = run_->ops[module];
    Scope scope{.place = PlaceOf(op)};
    scope.unit = UnitAt(scope.place, op, nullptr);
    scope.given = AddInputs(op, scope.place);
    return scopes_[module] = std::move(scope);
  }

  uint32_t UnitAt(const Place& place, const Operator& op, const Value* handed) {
    const uint32_t parent = Enter(op.parent).unit;
    const auto [found, is_new] = units_.try_emplace(place.key, static_cast<uint32_t>(graph_.units.size()));
    if (is_new) {
      graph_.units.push_back({run_, &op, handed, parent});
      positions_.emplace_back();
    }
    return found->second;
  }

  // A unit that only a later pass has goes behind the one that ran before it there.
  void Order(uint32_t unit) {
    if (!positions_[unit]) positions_[unit] = order_.insert(cursor_, unit);
    cursor_ = std::next(*positions_[unit]);
  }

  // Zero if nothing tells.
  uint64_t ContentOf(const Value& value) const {
    uint64_t hash = Mix(value.elements(), value.DTypeName());
    if (run_->locate) {
      const auto [file, key] = run_->locate(value);
      return file == nullptr ? 0 : Mix(Mix(hash, std::bit_cast<uint64_t>(file)), std::bit_cast<uint64_t>(key));
    }
    for (const Statistic which : {kMax, kMin, kMean})
      hash = Mix(hash, std::bit_cast<uint64_t>(value.statistics[which].Number().value_or(0)));
    return value.HasStatistics() ? hash : 0;
  }

  uint32_t FindEqual(const Value& value) const {
    const auto found = by_content_.find(ContentOf(value));
    if (found == by_content_.end()) return kNoIndex;
    const bool equal =
        run_->locate || SameBytes(*run_->open(value), *graph_.nodes[found->second].instances.back().Open());
    return equal ? found->second : kNoIndex;
  }

  uint32_t AddNode(const Value& value, const Place& place, uint32_t unit, const std::vector<uint32_t>& inputs) {
    const auto [found, is_new] = nodes_.try_emplace(place.key, static_cast<uint32_t>(graph_.nodes.size()));
    if (is_new) {
      graph_.nodes.push_back({.site = place.site});
      graph_.units[unit].nodes.push_back(found->second);
    }
    Node& node = graph_.nodes[found->second];
    node.instances.push_back({run_, &value, static_cast<uint32_t>(graph_.passes.size() - 1)});
    for (const uint32_t input : inputs) {
      if (std::ranges::find(node.inputs, input) == node.inputs.end()) node.inputs.push_back(input);
    }
    if (const uint64_t content = ContentOf(value)) by_content_[content] = found->second;
    if (const uint64_t range = RangeOf(value)) by_range_[range] = found->second;
    return found->second;
  }

  std::vector<uint32_t> AddInputs(const Operator& op, const Place& place) {
    std::vector<uint32_t> inputs;
    for (const Value& value : op.values) {
      if (value.role == Role::kOutput || !HasElements(value)) continue;
      uint32_t producer = value.producer < value.id ? outputs_[value.producer] : kNoIndex;
      if (value.role == Role::kParameter) weights_.insert({ContentOf(value), RangeOf(value)});
      const bool is_weight = op.IsWeight(value) || (ContentOf(value) != 0 && weights_.contains(ContentOf(value))) ||
                             (RangeOf(value) != 0 && weights_.contains(RangeOf(value)));
      if (producer == kNoIndex && (is_weight || value.file.empty())) continue;
      if (const auto like = by_range_.find(RangeOf(value)); producer == kNoIndex && like != by_range_.end())
        producer = like->second;
      uint32_t node = value.file.empty() ? producer : FindEqual(value);
      if (node == kNoIndex) {
        const uint32_t unit = UnitAt(place.Of(value), op, &value);
        Order(unit);
        Scope& around = Enter(op.parent);
        const bool is_given = producer == kNoIndex && IsModelCall(op) && (op.path.empty() || !has_made_);
        node = AddNode(value, place.Of(value), unit,
                       producer != kNoIndex ? std::vector{producer}
                       : is_given           ? std::vector<uint32_t>()
                                            : around.Sources());
        graph_.nodes[node].is_view = producer != kNoIndex;
        graph_.nodes[node].is_given = is_given;
        if (producer == kNoIndex && !is_given && op.kind == OpKind::kModule) around.made.push_back(node);
      }
      graph_.node_by_value[&value] = node;
      inputs.push_back(node);
    }
    return inputs;
  }

  void AddOutputs(const Operator& op, const Place& place, const std::vector<uint32_t>& inputs) {
    const auto unit = [&] {
      const uint32_t own = UnitAt(place, op, nullptr);
      Order(own);
      return own;
    };
    if (op.kind == OpKind::kModule) unit();
    for (const Value& value : op.values) {
      if (value.role != Role::kOutput || !HasElements(value) || value.file.empty() || op.IsUnwritten(value)) continue;
      uint32_t node = FindEqual(value);
      if (node == kNoIndex) {
        node = AddNode(value, place.Of(value), unit(), inputs);
        graph_.nodes[node].is_given = run_->lists_all_nodes && op.type == "Input";
      }
      graph_.node_by_value[&value] = outputs_[value.id] = node;
      if (HoldsFloats(value)) Enter(op.parent).made.push_back(node);
      has_made_ = true;
    }
  }

  // They are what the last outermost module returns, a graph's outputs, or all that a file holds. Failing those, the
  // last floats are.
  void NoteResults(Pass& pass) const {
    const auto add = [&](const Operator& op, std::string_view slot, bool optional) {
      for (const Value& value : op.values) {
        // A cache holds several tensors, so a single one with such a name is a result.
        const bool is_state =
            IsCached(value) && Contains(value.slot.substr(value.slot.find_first_not_of("0123456789.")), ".");
        const uint32_t node = value.role == Role::kOutput && !is_state ? graph_.NodeOf(value) : kNoIndex;
        if (node != kNoIndex) pass.results.push_back({slot.empty() ? value.slot : slot, node, optional});
      }
    };
    const auto model = std::find_if(pass.ops.rbegin(), pass.ops.rend(), IsModelCall);
    if (model != pass.ops.rend()) add(*model, "", false);
    for (const Operator& op : pass.ops) {
      if (run_->lists_all_nodes ? op.type == "Output" : run_->saved != nullptr) add(op, op.name, false);
    }
    // A hook may not see into the object that a model returns.
    const auto end = pass.results.empty() ? pass.ops.rend() : model;
    const auto last = std::find_if(pass.ops.rbegin(), end, [](const Operator& op) {
      const Value* output = FirstTensor(op, Role::kOutput);
      return IsForward(op) && output != nullptr && HoldsFloats(*output);
    });
    const bool is_only_pass = pass.ops.size() == run_->ops.size();
    const bool trains = !std::all_of(pass.ops.begin(), pass.ops.end(), IsForward);
    if (last != end && !run_->lists_all_nodes && !run_->saved && (pass.results.empty() || (is_only_pass && !trains)))
      add(*last, "last", !pass.results.empty());
  }

  Graph graph_;  // Its units and nodes are in the order in which they were met.
  std::list<uint32_t> order_;
  std::vector<std::optional<std::list<uint32_t>::iterator>> positions_;  // By unit.
  std::unordered_map<uint64_t, uint32_t> units_;
  std::unordered_map<uint64_t, uint32_t> nodes_;
  std::unordered_set<uint64_t> weights_;
  bool has_made_ = false;

  // These are of the run and the pass in hand.
  const Run* run_ = nullptr;
  std::vector<uint32_t> outputs_;  // The node of each, by the value's id.
  std::list<uint32_t>::iterator cursor_;
  std::unordered_map<uint32_t, Scope> scopes_;
  std::unordered_map<uint64_t, uint64_t> counts_;
  std::unordered_map<uint64_t, uint32_t> by_content_;
  std::unordered_map<uint64_t, uint32_t> by_range_;
};

}  // namespace

TensorPtr Instance::Open() const {
  TensorPtr tensor = run->open(*value);
  if (tensor->elements() != value->elements() || IsComplex(tensor->dtype()) != IsComplex(*value->dtype())) {
    Fail("{}: holds {} as {} {}, but lists it as {} {}; dump it again", run->origin, run->NameOf(*value),
         Name(tensor->dtype()), ShapeText(tensor->shape()), value->DTypeName(), ShapeText(value->shape()));
  }
  return tensor;
}

const Instance* Node::In(uint32_t pass) const {
  const auto found = std::ranges::lower_bound(instances, pass, {}, &Instance::pass);
  return found != instances.end() && found->pass == pass ? &*found : nullptr;
}

uint32_t Graph::NodeOf(const Value& value) const {
  const auto found = node_by_value.find(&value);
  return found == node_by_value.end() ? kNoIndex : found->second;
}

Graph MakeGraph(std::span<const Run> runs) {
  GraphBuilder builder;
  for (const Run& run : runs) {
    if (run.ops.empty()) continue;
    std::vector<size_t> starts = PassStarts(run);
    starts.push_back(run.ops.size());
    for (size_t pass = 0; pass + 1 < starts.size(); ++pass)
      builder.AddPass(run, std::span(run.ops).subspan(starts[pass], starts[pass + 1] - starts[pass]));
  }
  return std::move(builder).Finish();
}

}  // namespace opdiff::port
