#include "port/own_errors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <map>
#include "diagnose/replay/replayer.h"
#include "port/errors.h"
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

// One of the golden's tensors in one pass, with the target's numbers in the rows of the paired tokens.
class StandIn {
 public:
  struct Row {
    uint64_t first = 0;  // In the golden's matrix.
    uint32_t token = 0;
  };

  // Nothing unless the target has all its columns, for each of those tokens.
  static std::optional<StandIn> Of(const Port& port, uint32_t node, uint32_t pass, std::span<const uint32_t> tokens) {
    const std::vector<uint32_t>& pairs = port.by_node[kGolden][node];
    if (pairs.empty()) return std::nullopt;
    const Track& track = port.TrackOf(port.pairs[pairs[0]], kGolden);
    StandIn made;
    made.block_ = track.In(pass);
    if (made.block_ == nullptr) return std::nullopt;
    constexpr uint32_t kOnlyToken[] = {0};
    for (const uint32_t token : track.IsWhole() ? kOnlyToken : tokens) {
      if (const auto place = port.sides[kGolden].Find(track, token)) made.rows_.push_back({place->row, token});
    }
    std::ranges::stable_sort(made.rows_, {}, &Row::first);
    made.rows_.erase(std::ranges::unique(made.rows_, {}, &Row::first).begin(), made.rows_.end());
    std::vector<uint32_t> own(made.rows_.size());
    std::ranges::transform(made.rows_, own.begin(), &Row::token);
    std::vector<bool> covered(static_cast<size_t>(track.width()));
    for (const uint32_t index : pairs) {
      const Pair& pair = port.pairs[index];
      const auto has = [&](uint32_t token) {
        return port.sides[kTarget].Find(port.TrackOf(pair, kTarget), token).has_value();
      };
      std::vector<uint32_t> columns = pair.columns[kGolden].List();
      if (&port.TrackOf(pair, kGolden) != &track || covered[columns[0]] || !std::ranges::all_of(own, has)) continue;
      for (const uint32_t column : columns) covered[column] = true;
      made.parts_.push_back({port.View(pair, kTarget, own), std::move(columns), index});
    }
    if (own.empty() || std::ranges::count(covered, false) > 0) return std::nullopt;
    return made;
  }

  std::vector<uint32_t> Pairs() const {
    std::vector<uint32_t> pairs(parts_.size());
    std::ranges::transform(parts_, pairs.begin(), &Part::pair);
    return pairs;
  }

  // With `blank`, the other rows are NaN, which a replay leaves out.
  TensorPtr Open(bool blank) const {
    const auto elements = static_cast<int64_t>(block_->instance->value->elements());
    const auto fill = [own = *this, golden = OpenMatrix(*block_), blank](uint64_t first, size_t count, std::byte* out) {
      own.Fill(*golden, blank, first, count, out);
    };
    return AsInstance(*block_, Computed(DType::kFloat32, {elements}, Access::kRandom, fill));
  }

 private:
  struct Part {
    TensorPtr view;
    std::vector<uint32_t> columns;
    uint32_t pair = 0;
  };

  void Fill(const Tensor& golden, bool blank, uint64_t first, size_t count, std::byte* out) const {
    const auto width = static_cast<uint64_t>(block_->reading.width);
    const auto inner = static_cast<uint64_t>(block_->reading.inner);
    const uint64_t begin = first / width;
    const uint64_t end = (first + count - 1) / width + 1;
    // The row of the views for the first paired row of the golden at or after this one.
    const auto view_row = [&](uint64_t row) {
      const auto at = std::ranges::lower_bound(rows_, row - row % inner, {}, &Row::first);
      return static_cast<uint64_t>(at - rows_.begin()) * inner +
             (at != rows_.end() && at->first <= row ? row % inner : 0);
    };
    const uint64_t low = view_row(begin);
    const uint64_t high = view_row(end);
    std::vector<float> numbers = high - low == end - begin || blank
                                     ? std::vector<float>((end - begin) * width, NAN)
                                     : ReadNumbers<float>(golden, begin * width, (end - begin) * width);
    for (const Part& part : high > low ? std::span(parts_) : std::span<const Part>()) {
      const size_t size = part.columns.size();
      const std::vector<float> own = ReadNumbers<float>(*part.view, low * size, (high - low) * size);
      for (uint64_t row = low; row < high; ++row) {
        float* to = numbers.data() + (rows_[row / inner].first + row % inner - begin) * width;
        for (size_t column = 0; column < size; ++column) to[part.columns[column]] = own[(row - low) * size + column];
      }
    }
    std::memcpy(out, numbers.data() + first % width, count * sizeof(float));
  }

  const Track::Block* block_ = nullptr;
  std::vector<Row> rows_;
  std::vector<Part> parts_;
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
  };

  // The worst of all passes. A node is only cleared if it could be replayed in each.
  std::optional<Found> Of(uint32_t node) const {
    std::optional<Found> worst;
    bool all = true;
    for (const Instance& instance : golden_.nodes[node].instances) {
      if (by_pass_[instance.pass].empty()) continue;
      std::optional<Found> found;
      for (const Value* output : OutputsThatAre(golden_, node, instance)) {
        if (!found) found = Of(*output, instance);
      }
      all = all && found;
      if (found && (!worst || Excess(found->replay) > Excess(worst->replay))) worst = std::move(found);
    }
    return all || (worst && worst->replay.Failed()) ? worst : std::nullopt;
  }

 private:
  std::optional<Found> Of(const Value& output, const Instance& instance) const {
    const Run& run = *instance.run;
    const Operator& op = run.OperatorOf(output);
    if (run.compiled || op.kind == OpKind::kSaved || replay::FindFormula(op) == nullptr) return std::nullopt;
    std::map<const Value*, StandIn> stand_ins;
    for (const Value& value : op.values) {
      const uint32_t node = golden_.NodeOf(value);
      if (node == kNoIndex || (value.role == Role::kOutput && &value != &output)) continue;
      std::optional<StandIn> stand_in = StandIn::Of(port_, node, instance.pass, by_pass_[instance.pass]);
      if (!stand_in && (differs_[node] || &value == &output)) return std::nullopt;
      if (stand_in) stand_ins.emplace(&value, std::move(*stand_in));
    }
    // An attention gives rows of padding what it has read from the target's keys, which the golden's rows do not hold.
    const Value* queries = op.Has(Trait::kAttention) ? FirstTensor(op, Role::kInput) : nullptr;
    Run mixed;
    mixed.open = [&](const Value& value) {
      const auto found = stand_ins.find(&value);
      return found == stand_ins.end() ? run.open(value) : found->second.Open(&value == queries);
    };
    const double quantization = MatrixOf(op) != nullptr || op.traits->weights != 0 ? port_.noise.quantization : 0;
    const std::optional<Replay> replay =
        replay::ReplayWith({&run, &op, nullptr, &output}, mixed, port_.noise.roundoff, quantization);
    if (!replay) return std::nullopt;
    return Found{*replay, stand_ins.at(&output).Pairs()};
  }

  const Port& port_;
  const Graph& golden_;
  std::vector<bool> differs_;  // By node: the target's would be another, so the golden's cannot stand in for it.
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

}  // namespace

std::optional<Replay> ReplayByItself(const Port& port, uint32_t node) {
  std::optional<Replay> worst;
  for (const Instance& instance : port.graphs[kTarget].nodes[node].instances) {
    const Run& run = *instance.run;
    const Operator& op = run.OperatorOf(*instance.value);
    if (run.compiled || op.kind != OpKind::kCall || instance.value != FirstTensor(op, Role::kOutput)) break;
    const auto replay = replay::ReplayWith({&run, &op, nullptr, instance.value}, run, port.noise.roundoff, 0);
    if (replay && (!worst || Excess(*replay) > Excess(*worst))) worst = replay;
  }
  if (worst) worst->reference = Reference::kFormula;
  return worst;
}

void FindOwnErrors(Port& port, WorkerPool& pool) {
  const OwnErrors errors(port);
  std::vector<std::optional<OwnErrors::Found>> by_node(port.graphs[kGolden].nodes.size());
  pool.ForEach(by_node.size(), [&](size_t node) {
    const auto may_hide = [&](uint32_t index) { return MayHideFault(port, port.NodeOf(port.pairs[index], kTarget)); };
    if (std::ranges::any_of(port.by_node[kGolden][node], may_hide))
      by_node[node] = errors.Of(static_cast<uint32_t>(node));
  });
  for (const std::optional<OwnErrors::Found>& found : by_node) {
    if (!found) continue;
    // If the golden's tensor is fused from several, the one that is furthest off is taken for the cause.
    const uint32_t worst =
        std::ranges::max(found->pairs, {}, [&](uint32_t index) { return port.pairs[index].metrics.distance; });
    for (const uint32_t index : found->replay.Failed() ? std::vector{worst} : found->pairs) {
      Pair& pair = Judged(port, port.pairs[index]);
      if (!pair.own_error || found->replay.Failed()) pair.own_error = found->replay;
    }
  }
}

}  // namespace opdiff::port
