#include "port/views.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/format.h"
#include "diagnose/difference.h"
#include "measure/measure.h"
#include "port/culprit.h"
#include "port/stretches.h"
#include "run/operators.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff::port {
namespace {

TensorPtr OneInteger(int64_t number) {
  return Computed(DType::kInt64, {1}, Access::kRandom,
                  [number](uint64_t, size_t, std::byte* out) { std::memcpy(out, &number, sizeof number); });
}

std::string SlotOf(const Node& node, const Columns& columns, int64_t width) {
  const std::string_view slot = node.value().role == Role::kOutput ? node.value().slot : "";
  if (columns.size() == width) return std::string(slot);
  return columns.IsRange() ? Format("{}[{}:{}]", slot, columns.start, columns.start + columns.size())
                           : Format("{}[{}]", slot, columns.Text());
}

}  // namespace

class Views::RunMaker {
 public:
  RunMaker(const std::shared_ptr<Views>& views, MeasuredRuns& runs) : views_(views), port_(views->port()), runs_(runs) {
    for (const size_t side : {kTarget, kGolden}) {
      Run& run = RunOf(side);
      run.origin = port_.runs[side][0].origin;
      run.detail = Detail::kElements;
      run.compiled = run.lists_all_nodes = run.shares_files = true;
    }
  }

  void Make() && {
    AddFork();
    AddGolden();
    AddTarget();
    for (const size_t side : {kTarget, kGolden}) {
      RunOf(side).open = [views = views_, open = std::move(openers_[side])](const Value& value) {
        return open[value.id]();
      };
    }
    std::vector<const Value*> goldens;
    for (const Operator& op : runs_.golden.ops) {
      for (const Value& value : op.values) goldens.push_back(&value);
    }
    for (const Operator& op : runs_.target.ops) AddToPairing(op, goldens);
    runs_.measurements.basis = Detail::kElements;
  }

 private:
  Run& RunOf(size_t side) const { return side == kTarget ? runs_.target : runs_.golden; }

  Value Output(size_t side, std::string_view slot, DType dtype, const Shape& shape, std::function<TensorPtr()> open) {
    Run& run = RunOf(side);
    const std::string_view file = open ? "view" : "";
    openers_[side].push_back(std::move(open));
    return {.signature = run.Intern(ValueKind::kTensor, "tensor", Name(dtype), shape),
            .slot = run.Keep(slot),
            .file = file,
            .role = Role::kOutput};
  }

  Value ViewOf(uint32_t index, size_t side) {
    const Pair& pair = port_.pairs[index];
    const Track& track = port_.TrackOf(pair, side);
    const int64_t width = pair.columns[side].size();
    return Output(side, SlotOf(port_.graphs[side].nodes[track.node], pair.columns[side], track.width()), track.dtype(),
                  {static_cast<int64_t>(pair.metrics.elements) / width, width},
                  [port = &port_, &pair, side] { return port->View(pair, side, port->TokensOf(pair)); });
  }

  void AddOperator(size_t side, const Unit& unit, std::vector<Value>& values) {
    Operator op = *unit.op;
    op.name = RunOf(side).Keep(unit.Name());
    if (unit.handed != nullptr) op.type = "input";
    op.kind = unit.IsModule() ? OpKind::kModule : OpKind::kCall;
    op.parent = op.call_site = kNoIndex;
    RunOf(side).Add(op, values);
  }

  // Texts that were given otherwise differ in their input, which is a fault like any other.
  void AddFork() {
    const auto fork = std::ranges::find(port_.tokens.forks, false, &Fork::generated);
    if (fork == port_.tokens.forks.end()) return;
    for (const size_t side : {kTarget, kGolden}) {
      const Token& token = fork->next[side];
      const uint32_t given = port_.tokens.sides[side].batches[token.pass].given;
      std::vector values = {Output(side, "", DType::kInt64, {1}, [id = token.id] { return OneInteger(id); })};
      AddOperator(side, port_.graphs[side].UnitOf(given == kNoIndex ? 0 : given), values);
    }
    views_->pair_by_value_.push_back(kNoIndex);
    partners_.push_back(0);
  }

  void AddGolden() {
    golden_by_pair_.resize(port_.pairs.size());
    for (const Unit& unit : port_.graphs[kGolden].units) {
      std::vector<Value> values;
      for (const uint32_t node : unit.nodes) {
        for (const uint32_t index : port_.by_node[kGolden][node]) {
          if (port_.pairs[index].is_copy) continue;
          golden_by_pair_[index] = static_cast<uint32_t>(openers_[kGolden].size());
          values.push_back(ViewOf(index, kGolden));
        }
      }
      if (!values.empty()) AddOperator(kGolden, unit, values);
    }
  }

  void Note(uint32_t pair) {
    views_->pair_by_value_.push_back(pair);
    partners_.push_back(pair == kNoIndex ? kNoIndex : golden_by_pair_[pair]);
  }

  void AddInputs(const Unit& unit, std::vector<Value>& values) {
    const Graph& graph = port_.graphs[kTarget];
    std::map<uint32_t, const Signature*> inputs;
    for (const uint32_t node : unit.nodes) {
      for (const uint32_t input : graph.nodes[node].inputs) {
        if (&graph.UnitOf(input) != &unit) inputs.insert(made_[input].begin(), made_[input].end());
      }
    }
    for (const auto& [producer, signature] : inputs) {
      values.push_back(
          {.signature = signature, .slot = runs_.target.Keep(std::to_string(values.size())), .producer = producer});
      openers_[kTarget].emplace_back();
      Note(kNoIndex);
    }
  }

  // The columns of a node that have no partner are one more output, which hands on what the operator received.
  void AddOutputs(uint32_t node, std::vector<Value>& values) {
    const auto add = [&](const Value& value, uint32_t pair) {
      made_[node].emplace_back(static_cast<uint32_t>(partners_.size()), value.signature);
      values.push_back(value);
      Note(pair);
    };
    int64_t left = 1;
    for (const uint32_t index : port_.by_node[kTarget][node]) {
      const Pair& pair = port_.pairs[index];
      left = (made_[node].empty() ? port_.TrackOf(pair, kTarget).width() : left) - pair.columns[kTarget].size();
      add(ViewOf(index, kTarget), index);
    }
    const Value& own = port_.graphs[kTarget].nodes[node].value();
    if (left > 0)
      add(Output(kTarget, own.role == Role::kOutput ? own.slot : "", *own.dtype(), own.shape(), nullptr), kNoIndex);
  }

  void AddTarget() {
    const Graph& graph = port_.graphs[kTarget];
    made_.resize(graph.nodes.size());
    std::vector<uint32_t> ops(graph.units.size(), kNoIndex);
    for (size_t index = 0; index < graph.units.size(); ++index) {
      const Unit& unit = graph.units[index];
      const Node* first = unit.nodes.empty() ? nullptr : &graph.nodes[unit.nodes[0]];
      // A view without a partner is only an edge.
      if (first != nullptr && first->is_view && first->inputs.size() == 1 && !port_.IsPaired(kTarget, unit.nodes[0])) {
        made_[unit.nodes[0]] = made_[first->inputs[0]];
        continue;
      }
      std::vector<Value> values;
      AddInputs(unit, values);
      for (const uint32_t node : unit.nodes) AddOutputs(node, values);
      ops[index] = static_cast<uint32_t>(runs_.target.ops.size());
      AddOperator(kTarget, unit, values);
    }
    for (size_t index = 0; index < graph.units.size(); ++index) {
      const uint32_t parent = graph.units[index].parent;
      if (ops[index] != kNoIndex && parent != kNoIndex) runs_.target.ops[ops[index]].parent = ops[parent];
    }
    runs_.target.has_parents = HasModuleTree(runs_.target);
  }

  void AddToPairing(const Operator& op, const std::vector<const Value*>& goldens) const {
    Pairing& pairing = runs_.pairing;
    OpPair& own = pairing.ops.emplace_back(
        OpPair{&op, nullptr, static_cast<uint32_t>(pairing.values.size()), static_cast<uint32_t>(op.values.size())});
    std::vector<std::string_view>& names = pairing.counterparts.emplace_back();
    for (const Value& value : op.values) {
      const Value* golden = partners_[value.id] == kNoIndex ? nullptr : goldens[partners_[value.id]];
      pairing.values.push_back({&value, golden});
      Outcome& outcome = runs_.measurements.outcomes.emplace_back();
      if (golden == nullptr) continue;
      WorkerPool alone(1);
      const Pair* pair = views_->PairAt(value.id);
      outcome =
          pair != nullptr ? pair->metrics : Measure(*runs_.target.open(value), *runs_.golden.open(*golden), {}, alone);
      if (own.golden == nullptr) own.golden = &runs_.golden.OperatorOf(*golden);
      own.reason = PairReason::kViews;
      names.push_back(runs_.golden.OperatorOf(*golden).name);
    }
  }

  std::shared_ptr<Views> views_;
  const Port& port_;
  MeasuredRuns& runs_;
  std::array<std::vector<std::function<TensorPtr()>>, 2> openers_;  // By the value's id.
  std::vector<uint32_t> golden_by_pair_;                            // These two hold ids of the golden's values.
  std::vector<uint32_t> partners_;
  std::vector<std::vector<std::pair<uint32_t, const Signature*>>> made_;  // By the target's node, its values.
};

MeasuredRuns Views::MakeRuns(std::unique_ptr<Port> port) {
  const auto views = std::make_shared<Views>(std::move(port));
  MeasuredRuns runs{.port = views};
  RunMaker(views, runs).Make();
  return runs;
}

const Pair* Views::PairAt(size_t index) const {
  return pair_by_value_[index] == kNoIndex ? nullptr : &port_->pairs[pair_by_value_[index]];
}

std::string Views::Words(size_t index) const {
  return PairAt(index) == nullptr ? "" : ViewWords(*port_, *PairAt(index));
}

void Views::AddTo(Evidence& evidence) const {
  evidence.stated_floor = std::max(evidence.stated_floor, port_->noise.floor);
  evidence.quantization_noise = port_->noise.quantization;
  evidence.precision = port_->noise.precision;
  evidence.replays.resize(pair_by_value_.size());
  for (size_t index = 0; index < pair_by_value_.size(); ++index) {
    const Pair* pair = PairAt(index);
    if (pair == nullptr) continue;
    evidence.replays[index] = pair->own_error;
    if (IsChangedAlone(*port_, *pair)) evidence.changed_alone.insert(index);
    if (const double factor = pair->own_error ? 0 : MagnificationOf(*port_, *pair); factor > 0)
      evidence.magnifications[index] = factor;
  }
}

// One fault in a module may show on several of its branches, as RoPE's does in queries and keys.
std::vector<Insight> Views::Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                     WorkerPool& pool) const {
  std::vector<Insight> insights(faults.size());
  pool.ForEach(faults.size(), [&](size_t index) {
    const Pair* pair = PairAt(faults[index].pair);
    insights[index] = pair != nullptr ? DescribeFault(*port_, *pair, faults[index], descriptions[index])
                                      : DescribeOtherInput(*port_, faults[index]);
  });
  std::map<std::string, size_t> by_module;
  for (size_t index = 0; index < insights.size(); ++index) {
    if (insights[index].module_path.value_or("").empty()) continue;
    const auto [first, is_new] = by_module.try_emplace(*insights[index].module_path, index);
    if (!is_new) insights[index].repeats = first->second;
  }
  return insights;
}

}  // namespace opdiff::port
