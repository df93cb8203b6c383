#include "judge/ranks/trace.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "judge/limits.h"
#include "judge/ranks/replicas.h"
#include "run/operators.h"

namespace opdiff {
namespace {

std::optional<size_t> TakeCount(std::string_view& text) {
  const size_t end = text.find(' ');
  if (end == std::string_view::npos) return std::nullopt;
  const std::optional<int64_t> count = ParseCount(text.substr(0, end));
  text.remove_prefix(end + 1);
  return count;
}

// The last digits of a sum depend on the order of its terms, and so on the processor. Half of the mantissa is kept.
uint64_t MixNumber(uint64_t hash, double number) {
  return Mix(hash, std::isnan(number) ? 1 : (std::bit_cast<uint64_t>(number) + (1ULL << 27)) >> 28);
}

uint64_t MixRecord(uint64_t hash, const Value& value) {
  for (const Scalar& statistic : value.statistics) hash = MixNumber(hash, statistic.Number().value_or(0));
  return Mix(hash, value.checksum);
}

constexpr size_t kCells = 128;
// A fault leaves its rank at the next collective, or as a result. Of each sort so many occurrences are kept.
constexpr size_t kOccurrencesKept = 1024;

class Tracer {
 public:
  Tracer(const MeasuredRuns& runs, const Diagnosis& diagnosis, RankTrace& trace)
      : runs_(runs),
        diagnosis_(diagnosis),
        trace_(trace),
        names_(trace.names),
        notes_(runs, diagnosis, trace, names_) {}

  void Walk() {
    const std::vector<Operator>& ops = runs_.target.ops;
    trace_.ops = static_cast<uint32_t>(ops.size());
    trace_.from_statistics = runs_.measurements.basis != Detail::kElements;
    trace_.cells.resize(std::min(ops.size(), kCells));
    trace_.alone = runs_.is_alone;
    if (trace_.alone) trace_.data = static_cast<uint64_t>(*runs_.id.rank);
    NoteData();
    for (const Finding& finding : diagnosis_.findings) NoteSite(finding);
    for (uint32_t index = 0; index < ops.size(); ++index) {
      const Operator& op = ops[index];
      trace_.program = Mix(trace_.program, op.type);
      const std::vector<Communication> communications = CommunicationsOf(runs_.target, op);
      for (const Communication& communication : communications) NoteExchange(index, communication);
      notes_.AddWeights(op);
      for (const Value& value : op.values) {
        if (value.IsTensor()) NoteTensor(op, value, !communications.empty());
      }
    }
    notes_.Close();
  }

 private:
  Difference DifferenceAt(size_t pair) const { return DifferenceOf(runs_.pairing, runs_.measurements, pair); }

  // The first that the whole model is given, or failing that any operator.
  void NoteData() {
    const std::vector<Operator>& ops = runs_.target.ops;
    const uint32_t root = RootOf(runs_.target);
    for (size_t at = FirstTensor(ops[root], Role::kInput) != nullptr ? root : 0; at < ops.size(); ++at) {
      const Value* input = FirstTensor(ops[at], Role::kInput);
      if (input == nullptr) continue;
      const size_t index = runs_.pairing.IndexOf(*input);
      if (runs_.pairing.values[index].Paired())
        trace_.data = GoldenHash(runs_.pairing.values[index], DifferenceAt(index));
      return;
    }
  }

  void NoteSite(const Finding& finding) {
    const ValuePair& pair = runs_.pairing.values[finding.pair];
    if (pair.target == nullptr) return;
    trace_.sites.push_back(
        {.hash = pair.Paired() && pair.HasTensor() ? TensorHash(pair, DifferenceAt(finding.pair)) : 0,
         .pair = finding.pair,
         .op = pair.target->op,
         .output = pair.target->role == Role::kOutput,
         .floats = HoldsFloats(*pair.target),
         .provisional = diagnosis_.values[finding.pair].state == State::kRounding});
    // It shows again as the next operator's input, where it has not come from anywhere.
    if (trace_.sites.back().provisional) seen_.insert(trace_.sites.back().hash);
  }

  void NoteTensor(const Operator& op, const Value& value, bool communicates) {
    const size_t index = runs_.pairing.IndexOf(value);
    const State state = diagnosis_.values[index].state;
    if (state > State::kInherited) return;
    const bool output = value.role == Role::kOutput;
    Cell& cell = trace_.cells[size_t{value.op} * trace_.cells.size() / trace_.ops];
    const State shown = IsWrong(state) ? State::kInherited : state;
    cell.state = cell.state == State::kNotCompared ? shown : std::max(cell.state, shown);
    if (state == State::kIdentical || !(output || IsWrong(state))) return;

    const Difference difference = DifferenceAt(index);
    const auto error = static_cast<float>(difference.error);
    if (diagnosis_.values[index].reason != Reason::kZeroInTheory) {
      cell.error = std::max(cell.error, error);
      if (state == State::kRounding) level_ = std::max(level_, difference.error);
    }
    const ValuePair& pair = runs_.pairing.values[index];
    const bool leaves =
        output && op.kind == OpKind::kModule && op.parent == kNoIndex && op.phase != Phase::kParameterGradient;
    if (!pair.Paired() || !(leaves || IsWrong(state))) return;
    const uint64_t hash = TensorHash(pair, difference);
    const bool first = IsWrong(state) && seen_.insert(hash).second;
    // What a communication delivers is linked through its record, and must not vouch for where it came from.
    if (communicates && output) return;
    if ((first || leaves) && occurrence_counts_[leaves ? 1 : 0]++ < kOccurrencesKept) {
      const State seen = first || !IsWrong(state) ? state : State::kFaulty;
      trace_.occurrences.push_back({hash, value.op, error, output, leaves, seen});
    }
  }

  uint32_t ChannelOf(const Communication& communication) {
    const Channel& part = communication.channel;
    const std::string_view group = communication.group != nullptr ? communication.group->scalar.text() : "";
    const auto [found, is_new] =
        channels_.try_emplace({part.api, part.route, part.peer, communication.peer_in_group, group},
                              static_cast<uint32_t>(trace_.channels.size()));
    if (is_new) places_.push_back(PlaceOf(trace_.channels.emplace_back(WholeChannel(communication))));
    return found->second;
  }

  uint64_t PlaceOf(const Channel& channel) const {
    const auto self = static_cast<uint64_t>(*runs_.id.rank);
    const auto peer = static_cast<uint64_t>(channel.peer);
    if (channel.route == Route::kSend) return Mix(Mix(1, self), peer);
    if (channel.route == Route::kReceive) return Mix(Mix(1, peer), self);
    uint64_t place = Mix(peer, channel.api);
    for (const int64_t rank : channel.group) place = Mix(place, static_cast<uint64_t>(rank));
    return place;
  }

  // Blame takes the first argument of a broadcast for a buffer, also on the rank that sends it.
  State StateOfSent(size_t index, const Difference& difference) const {
    const Assessment& assessment = diagnosis_.values[index];
    if (assessment.reason != Reason::kUnwritten) return assessment.state;
    const ValuePair& pair = runs_.pairing.values[index];
    const bool far_off =
        !(difference.error <= limits::kSeveralOperators * (level_ + Floor(diagnosis_.evidence.precision)));
    return far_off || seen_.contains(TensorHash(pair, difference)) ? State::kInherited : State::kRounding;
  }

  void NoteExchange(uint32_t op, const Communication& communication) {
    Exchange exchange{.op = op, .name = names_.Add(runs_.target.ops[op].name), .channel = ChannelOf(communication)};
    bool known = !communication.sent.empty();
    for (const Value* value : communication.sent) {
      const size_t index = runs_.pairing.IndexOf(*value);
      const Difference difference = DifferenceAt(index);
      const State state = StateOfSent(index, difference);
      known = known && state <= State::kInherited;
      if (IsWrong(state)) exchange.sent = State::kInherited;
      exchange.sent_error = std::max(exchange.sent_error, static_cast<float>(difference.error));
    }
    if (exchange.sent != State::kInherited) exchange.sent = known ? State::kRounding : State::kNotCompared;
    trace_.exchanges.push_back(exchange);
    const uint64_t place = places_[exchange.channel];
    notes_.AddCommunication(communication, communication.channel.route, Mix(place, turns_[place]++));
  }

  const MeasuredRuns& runs_;
  const Diagnosis& diagnosis_;
  RankTrace& trace_;
  NameList names_;
  ReplicaNotes notes_;
  std::map<std::tuple<std::string, Route, int64_t, bool, std::string_view>, uint32_t> channels_;
  std::vector<uint64_t> places_;        // By channel: a hash that is equal on all that take part.
  std::map<uint64_t, uint64_t> turns_;  // By place.
  std::unordered_set<uint64_t> seen_;
  size_t occurrence_counts_[2] = {};
  double level_ = 0;  // The largest error that has passed.
};

}  // namespace

uint32_t NameList::Add(std::string_view name) {
  const auto shared = static_cast<size_t>(std::ranges::mismatch(name, last_).in1 - name.begin());
  text_ += Format("{} {} {}", shared, name.size() - shared, name.substr(shared));
  last_ = name;
  return count_++;
}

void NameList::ForEach(std::string_view text, const std::function<void(uint32_t, const std::string&)>& visit) {
  std::string name;
  for (uint32_t index = 0;; ++index) {
    const std::optional<size_t> shared = TakeCount(text);
    const std::optional<size_t> rest = TakeCount(text);
    if (!shared || !rest || *shared > name.size() || *rest > text.size()) return;
    name.resize(*shared);
    name += text.substr(0, *rest);
    text.remove_prefix(*rest);
    visit(index, name);
  }
}

std::string NameList::At(std::string_view text, uint32_t index) {
  std::string found;
  ForEach(text, [&](uint32_t at, const std::string& name) {
    if (at == index) found = name;
  });
  return found;
}

uint64_t GoldenHash(const ValuePair& pair, const Difference& difference) {
  const uint64_t hash = Mix(0, pair.golden->elements());
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr) return MixRecord(hash, *pair.golden);
  return MixNumber(MixNumber(hash, metrics->golden_norm), metrics->golden_magnitude);
}

uint64_t TensorHash(const ValuePair& pair, const Difference& difference) {
  const uint64_t hash = GoldenHash(pair, difference);
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr) return MixRecord(hash, *pair.target);
  return Mix(MixNumber(MixNumber(hash, metrics->target_norm), metrics->distance), metrics->target_nonfinite);
}

std::vector<uint32_t> OpenPairs(const RankTrace& trace) {
  std::set<uint32_t> pairs;
  for (const FindingSite& site : trace.sites) pairs.insert(site.pair);
  for (const Replica& replica : trace.replicas) pairs.insert(replica.pair);
  return {pairs.begin(), pairs.end()};
}

RankTrace TraceRank(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  RankTrace trace{.run = runs.id};
  if (runs.id.rank && !runs.target.sharding && !runs.target.ops.empty()) Tracer(runs, diagnosis, trace).Walk();
  return trace;
}

}  // namespace opdiff
