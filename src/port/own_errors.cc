#include "port/own_errors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <variant>

#include "diagnose/replay/replayer.h"
#include "port/errors.h"
#include "port/stand_in.h"
#include "run/operators.h"
#include "tensor/decode.h"
#include "tensor/derived.h"

namespace opdiff::port {
namespace {

// The operators that have a value as their first result: the call that made it, and then the modules around that.
std::vector<const Value*> OutputsThatAre(const Graph& graph, uint32_t node, const Instance& instance) {
  const Run& run = *instance.run;
  std::vector<const Value*> outputs;
  for (uint32_t op = instance.value->op; op != kNoIndex && instance.value->role == Role::kOutput;
       op = run.ops[op].parent) {
    const Value* output = FirstTensor(run.ops[op], Role::kOutput);
    if (output == nullptr || graph.NodeOf(*output) != node) break;
    outputs.push_back(output);
  }
  return outputs;
}

// A formula that computes a tensor without a partner runs in full, so a region is bounded in operators and in products.
constexpr size_t kMostOperators = 14;
constexpr double kMostWork = 2e8;

double WorkOf(const Operator& op, const Value& output) {
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* matrix = MatrixOf(op);
  const bool multiplies =
      (op.Has(Trait::kMatrixProduct) || op.Has(Trait::kAttention)) && input != nullptr && !input->shape().empty();
  const double terms =
      matrix != nullptr ? static_cast<double>(matrix->elements()) /
                              static_cast<double>(std::min(matrix->shape()[0], matrix->shape()[1]))
      : !multiplies
          ? 1
          : static_cast<double>(input->shape()[input->shape().size() -
                                               (op.Has(Trait::kAttention) && input->shape().size() > 1 ? 2 : 1)]);
  return static_cast<double>(output.elements()) * terms;
}

// The golden's operators that make one tensor from those that have partners, in one pass.
class Region {
 public:
  // `differs` says by node whether the target's would be another, so that the golden's cannot stand in for it.
  Region(const Port& port, const std::vector<bool>& differs, const Instance& instance, std::span<const uint32_t> tokens,
         size_t most_operators)
      : port_(port),
        golden_(port.graphs[kGolden]),
        differs_(differs),
        run_(*instance.run),
        pass_(instance.pass),
        tokens_(tokens),
        room_(most_operators) {}

  std::optional<Replay> ReplayTo(const Value& output, const StandIn& result) {
    const Operator& op = run_.OperatorOf(output);
    if (!Add(op)) return std::nullopt;
    sources_[&output] = result;
    std::array<Run, 3> runs;
    for (const Mode mode : {kOfTarget, kCoarse, kOfGolden})
      runs[mode].open = [&, mode](const Value& value) { return Open(value, mode, runs[mode]); };
    return replay::ReplayWith({&run_, &op, nullptr, &output}, {runs[kOfTarget], runs[kCoarse], runs[kOfGolden]},
                              port_.noise.roundoff, has_weights_ ? port_.noise.quantization : 0);
  }

  // The pairs that its operands come from.
  std::vector<uint32_t> Operands() const {
    std::vector<uint32_t> pairs;
    for (const auto& [value, source] : sources_) {
      const StandIn* stand_in = value->role == Role::kOutput ? nullptr : std::get_if<StandIn>(&source);
      if (stand_in != nullptr) std::ranges::copy(stand_in->Pairs(), std::back_inserter(pairs));
    }
    return pairs;
  }

 private:
  enum Mode : uint8_t { kOfTarget, kCoarse, kOfGolden };
  // An operand is the target's, or else the output of another of the golden's operators.
  using Source = std::variant<StandIn, const Value*>;

  bool Add(const Operator& op) {
    if (run_.compiled || op.kind == OpKind::kSaved || replay::FindFormula(op) == nullptr) return false;
    has_weights_ = has_weights_ || MatrixOf(op) != nullptr || op.traits->weights != 0;
    attends_ = attends_ || op.Has(Trait::kAttention) || op.traits->propagation == Propagation::kExponential;
    return std::ranges::all_of(op.values, [&](const Value& value) {
      return value.role == Role::kOutput || Supply(value, golden_.NodeOf(value));
    });
  }

  bool Supply(const Value& operand, uint32_t index) {
    if (index == kNoIndex) return true;
    if (std::optional<StandIn> stand_in = StandIn::Of(port_, index, pass_, tokens_)) {
      if (queries_ == nullptr && differs_[index]) queries_ = &operand;
      sources_[&operand] = std::move(*stand_in);
      return true;
    }
    if (!differs_[index]) return true;
    const Node& node = golden_.nodes[index];
    const Instance* made = node.In(pass_);
    if (made == nullptr || room_ == 0 || !HoldsFloats(operand)) return false;
    if (node.is_view) {
      const Instance* whole = node.inputs.size() == 1 ? golden_.nodes[node.inputs[0]].In(pass_) : nullptr;
      const bool is_cast = whole != nullptr && whole->value->shape() == made->value->shape() &&
                           whole->value->dtype() != made->value->dtype();
      return is_cast && Supply(operand, node.inputs[0]);
    }
    const Operator& op = run_.OperatorOf(*made->value);
    --room_;
    work_ += WorkOf(op, *made->value);
    sources_[&operand] = made->value;
    return op.kind == OpKind::kCall && made->value == FirstTensor(op, Role::kOutput) && work_ <= kMostWork && Add(op);
  }

  TensorPtr Open(const Value& value, Mode mode, const Run& run) const {
    const auto found = sources_.find(&value);
    const StandIn* stand_in = found == sources_.end() ? nullptr : std::get_if<StandIn>(&found->second);
    if (found == sources_.end() || (stand_in != nullptr && mode == kOfGolden)) return run_.open(value);
    // An attention gives rows of padding what it has read from the target's keys, which the golden's rows do not hold.
    if (stand_in != nullptr) return stand_in->Open(attends_ && &value == queries_);
    const Value* output = std::get<const Value*>(found->second);
    const Operator& op = run_.OperatorOf(*output);
    uint32_t variants = 1;
    const auto prepared = replay::Prepare(
        *replay::FindFormula(op), {&run, &op, nullptr, output},
        {.whole = true, .mantissa_bits = mode == kCoarse ? replay::CoarserBits(port_.noise.roundoff) : 0}, variants);
    replay::Require(prepared && !prepared->partial && variants == 1);
    return Computed(DType::kFloat64, output->shape(), Access::kRandom,
                    [array = prepared->computed](uint64_t first, size_t count, std::byte* out) {
                      std::vector<double> numbers(count);
                      array.Fill(first, count, numbers.data());
                      std::memcpy(out, numbers.data(), count * sizeof(double));
                    });
  }

  const Port& port_;
  const Graph& golden_;
  const std::vector<bool>& differs_;
  const Run& run_;
  uint32_t pass_;
  std::span<const uint32_t> tokens_;
  size_t room_;
  double work_ = 0;
  std::map<const Value*, Source> sources_;
  const Value* queries_ = nullptr;  // The first operand that is the target's.
  bool attends_ = false;
  bool has_weights_ = false;
};

double Excess(const Replay& replay) { return std::max(replay.error / replay.limit, replay.worst / replay.worst_limit); }

class OwnErrors {
 public:
  explicit OwnErrors(const Port& port)
      : port_(port), golden_(port.graphs[kGolden]), differs_(golden_.nodes.size()), by_pass_(golden_.passes.size()) {
    for (uint32_t node = 0; node < golden_.nodes.size(); ++node) {
      differs_[node] = (port.IsPaired(kGolden, node) && port.sides[kGolden].varies[node]) ||
                       std::ranges::any_of(golden_.nodes[node].inputs, [&](uint32_t input) { return differs_[input]; });
    }
    for (uint32_t token = 0; token < port.tokens.size(); ++token)
      by_pass_[port.tokens.sides[kGolden].paired[token].pass].push_back(token);
  }

  struct Found {
    Replay replay;
    std::vector<uint32_t> pairs;
    std::vector<uint32_t> operands;
  };

  // The worst of all passes. A node is only cleared if it could be replayed in each.
  std::optional<Found> Of(uint32_t node) const {
    std::optional<Found> worst;
    bool all = true;
    for (const Instance& instance : golden_.nodes[node].instances) {
      if (by_pass_[instance.pass].empty()) continue;
      std::optional<Found> found = Of(node, instance);
      all = all && found;
      if (found && (!worst || Excess(found->replay) > Excess(worst->replay))) worst = std::move(found);
    }
    return all || (worst && worst->replay.Failed()) ? worst : std::nullopt;
  }

 private:
  // One operator or module is tried first, and then as many calls as it takes.
  std::optional<Found> Of(uint32_t node, const Instance& instance) const {
    const std::vector<uint32_t>& tokens = by_pass_[instance.pass];
    const std::vector<const Value*> outputs = OutputsThatAre(golden_, node, instance);
    const std::optional<StandIn> result =
        outputs.empty() ? std::nullopt : StandIn::Of(port_, node, instance.pass, tokens);
    for (size_t at = 0; result && at <= outputs.size(); ++at) {
      Region region(port_, differs_, instance, tokens, at < outputs.size() ? 0 : kMostOperators);
      if (const auto replay = region.ReplayTo(*outputs[at % outputs.size()], *result))
        return Found{*replay, result->Pairs(), region.Operands()};
    }
    return std::nullopt;
  }

  const Port& port_;
  const Graph& golden_;
  std::vector<bool> differs_;
  std::vector<std::vector<uint32_t>> by_pass_;
};

// A pair that is within a rounding or two of its partner can hide no fault.
bool MayHideFault(const Port& port, uint32_t target) {
  return std::ranges::any_of(port.by_node[kTarget][target], [&](uint32_t index) {
    return SizeOfError(port.pairs[index].metrics) > 2 * port.noise.floor;
  });
}

// The judged pair that a copy stands for, or the pair itself.
Pair& Judged(Port& port, Pair& pair) {
  for (const uint32_t index : port.by_node[kTarget][port.NodeOf(pair, kTarget)]) {
    if (pair.is_copy && port.pairs[index].columns[kTarget].start == pair.columns[kTarget].start)
      return port.pairs[index];
  }
  return pair;
}

// Tensors that differ by less than the noise may have paired the wrong way round. So a failure that is no larger than
// its operands' error counts only if those are what the target's code has read.
bool MayBeMispaired(Port& port, const OwnErrors::Found& found, const Pair& result) {
  std::set<uint32_t> read;
  for (const uint32_t before : port.PairsBefore(kTarget, port.NodeOf(result, kTarget)))
    read.insert(port.NodeOf(port.pairs[before], kGolden));
  return std::ranges::any_of(found.operands, [&](uint32_t index) {
    const Pair& operand = Judged(port, port.pairs[index]);
    return found.replay.error < 2 * operand.metrics.RelativeError() && !read.contains(port.NodeOf(operand, kGolden)) &&
           !read.contains(port.NodeOf(port.pairs[index], kGolden));
  });
}

}  // namespace

std::optional<Replay> ReplayByItself(const Port& port, uint32_t node) {
  std::optional<Replay> worst;
  for (const Instance& instance : port.graphs[kTarget].nodes[node].instances) {
    const Run& run = *instance.run;
    const Operator& op = run.OperatorOf(*instance.value);
    if (run.compiled || op.kind != OpKind::kCall || instance.value != FirstTensor(op, Role::kOutput)) break;
    const auto replay =
        replay::ReplayWith({&run, &op, nullptr, instance.value}, {run, run, run}, port.noise.roundoff, 0);
    if (replay && (!worst || Excess(*replay) > Excess(*worst))) worst = replay;
  }
  if (worst) worst->reference = Reference::kFormula;
  return worst;
}

void FindOwnErrors(Port& port, WorkerPool& pool) {
  const OwnErrors errors(port);
  const uint32_t first_tipped = port.tipped_at.empty() ? kNoIndex : std::ranges::min(port.tipped_at);
  std::vector<std::optional<OwnErrors::Found>> by_node(port.graphs[kGolden].nodes.size());
  pool.ForEach(by_node.size(), [&](size_t node) {
    const auto may_hide = [&](uint32_t index) { return MayHideFault(port, port.NodeOf(port.pairs[index], kTarget)); };
    if (node >= first_tipped || std::ranges::any_of(port.by_node[kGolden][node], may_hide))
      by_node[node] = errors.Of(static_cast<uint32_t>(node));
  });
  for (const std::optional<OwnErrors::Found>& found : by_node) {
    if (!found) continue;
    // If the golden's tensor is fused from several, the one that is furthest off is taken for the cause.
    const uint32_t worst =
        std::ranges::max(found->pairs, {}, [&](uint32_t index) { return port.pairs[index].metrics.distance; });
    if (found->replay.Failed() && MayBeMispaired(port, *found, port.pairs[worst])) continue;
    for (const uint32_t index : found->replay.Failed() ? std::vector{worst} : found->pairs) {
      Pair& pair = Judged(port, port.pairs[index]);
      if (!pair.own_error || found->replay.Failed()) pair.own_error = found->replay;
    }
  }
}

}  // namespace opdiff::port
