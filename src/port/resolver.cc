#include "port/resolver.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "port/by_content.h"
#include "run/operators.h"

namespace opdiff::port {
namespace {

// A proposal that is this many times as far off as a rival has lost. Two copies of one tensor differ by less than the
// second.
constexpr double kBeaten = 1.5;
constexpr double kCopy = 1.02;
// A partner that is free wins against one that is taken, if it is within this factor.
constexpr double kAsNear = 1.1;

// A vocabulary is padded to a multiple of 64 or 128, or to fit the ranks. A target may also drop the golden's padding.
bool MayBePadded(int64_t target, int64_t golden) {
  constexpr int64_t kMultiple = 64;
  const auto [narrow, wide] = std::minmax(target, golden);
  const bool is_round = target > golden ? wide % 8 == 0 : wide % kMultiple == 0 && wide >= kMultiple * kMultiple;
  return narrow == wide ||
         (is_round && narrow >= 16 && wide - narrow < std::max(wide / 8, std::min(narrow, 2 * kMultiple)));
}

// Two sums over the same numbers differ by far less than those over other random ones do.
bool HoldSameNumbers(const Value& a, const Value& b) {
  const auto of = [](const Value& value, Statistic which) { return value.statistics[which].Number().value_or(NAN); };
  const double deviation = of(b, kNorm) / static_cast<double>(b.elements());
  return std::abs(of(a, kNorm) / of(b, kNorm) - 1) < 0.01 && std::abs(of(a, kMax) / of(b, kMax) - 1) < 0.01 &&
         std::abs(of(a, kMean) - of(b, kMean)) < deviation / 50;
}

// Whether the first matrices of the two models are the same, in any order. A fault before them leaves no other trace.
bool ShareWeights(const Port& port) {
  constexpr size_t kMatrices = 8;
  std::array<std::vector<const Value*>, 2> matrices;
  for (const size_t side : {kTarget, kGolden}) {
    for (const Unit& unit : port.graphs[side].units) {
      const Value* matrix = unit.IsModule() ? MatrixOf(*unit.op) : nullptr;
      if (matrix != nullptr && matrices[side].size() < kMatrices) matrices[side].push_back(matrix);
    }
  }
  return std::ranges::count_if(matrices[kTarget], [&](const Value* own) {
           return std::ranges::any_of(matrices[kGolden], [&](const Value* other) {
             return own->elements() == other->elements() && HoldSameNumbers(*own, *other);
           });
         }) > 1;
}

// Of one result: its node in each pass, which may differ from pass to pass.
struct Result {
  std::string_view slot;
  std::set<uint32_t> nodes;
  bool optional = false;
};

std::vector<Result> ResultsOf(const Graph& graph) {
  std::vector<Result> results;
  for (const Pass& pass : graph.passes) {
    for (const Pass::Result& made : pass.results) {
      auto known = std::ranges::find(results, made.slot, &Result::slot);
      if (known == results.end()) known = results.insert(known, {made.slot, {}, made.optional});
      known->nodes.insert(made.node);
    }
  }
  return results;
}

// It is empty where the operator is not known.
std::string_view KindOf(const Graph& graph, uint32_t node) {
  const Unit& unit = graph.UnitOf(node);
  if (graph.nodes[node].is_given) return "input";
  if (unit.handed != nullptr || unit.op->kind == OpKind::kSaved) return "";
  return Multiplies(*unit.op) ? "product" : unit.op->traits->type;
}

bool Overlap(const Columns& a, const Columns& b) {
  if (a.IsRange() && b.IsRange()) return a.start < b.start + b.size() && b.start < a.start + a.size();
  std::vector<bool> taken(static_cast<size_t>(std::max(a.At(a.size() - 1), b.At(b.size() - 1)) + 1));
  for (const uint32_t column : a.List()) taken[column] = true;
  return std::ranges::any_of(b.List(), [&](uint32_t column) { return taken[column]; });
}

// The least is best. Copies of one tensor differ in the last digits of their distances, and the first of them wins. A
// tensor that is only near in the rows that an operator leaves as they are, as RoPE does the first token's, is as near
// to all steps of that operator, and the last of those wins.
using Rank = std::tuple<long, int64_t, int64_t, uint32_t>;
Rank RankOf(const Proposal& proposal) {
  RowErrors errors = proposal.errors;
  const bool is_far = errors.IsMostlyFar();
  for (float& square : errors.squares) square = is_far && square > kFarSquare ? 1 : square;
  const int64_t golden = proposal.pair.tracks[kGolden];
  return {std::lround((is_far ? 3 : 1000) * std::log(errors.Distance())) * (is_far ? 333 : 1),
          -proposal.pair.columns[kTarget].size(), is_far ? -golden : golden, proposal.pair.tracks[kTarget]};
}

class Resolver {
 public:
  Resolver(Port& port, WorkerPool& pool)
      : port_(port), sketches_(MakeSketches(port, pool, port.unreadable)), matcher_(port.noise.floor) {
    for (const size_t side : {kTarget, kGolden}) by_node_[side].resize(port.graphs[side].nodes.size());
    barred_.resize(by_node_[kTarget].size());
  }

  void AddGiven(std::span<const GivenPair> given) {
    std::array<std::map<std::string, uint32_t>, 2> by_name;
    for (size_t side = 0; side < 2 && !given.empty(); ++side) {
      for (const auto& [value, node] : port_.graphs[side].node_by_value) {
        const Node& own = port_.graphs[side].nodes[node];
        if (value == &own.value()) by_name[side][own.Name()] = node;
      }
    }
    for (const GivenPair& pair : given) {
      const auto find = [&](size_t side) {
        const auto found = by_name[side].find(pair.tensors[side]);
        if (found != by_name[side].end()) return found->second;
        Fail("{}: the {} makes no tensor {}; use the names that pairs.yaml or opdiff show gives, of the first call",
             pair.place, side == kTarget ? "target" : "golden", Printable(pair.tensors[side], 200));
      };
      const uint32_t target = find(kTarget);
      barred_[target] = true;
      if (pair.tensors[kGolden].empty()) continue;
      const std::optional<Proposal> proposal = Between({target, find(kGolden)}, Basis::kGiven, pair.columns);
      if (!proposal) {
        Fail(
            "{}: the two tensors have no rows in common, or not equally many columns; write columns as in "
            "'576 + 192x1', for 192 of them from 576 on",
            pair.place);
      }
      Accept(*proposal);
    }
  }

  void AddResultsAndContents() {
    // A file of outputs holds nothing else that could pair.
    const bool has_only_results =
        std::ranges::any_of(port_.graphs, [](const Graph& graph) { return graph.passes[0].run->saved != nullptr; });
    const std::vector<Proposal> proposals =
        has_only_results ? std::vector<Proposal>() : ProposeByContent(port_, sketches_, matcher_);
    PairResults(proposals);
    std::vector<std::pair<Rank, size_t>> order;
    order.reserve(proposals.size());
    for (const Proposal& proposal : proposals) order.emplace_back(RankOf(proposal), order.size());
    std::ranges::sort(order);
    // Deep in a narrow run, neighbouring layers differ by less than the noise. So a free partner is preferred.
    for (const bool may_share : {false, true}) {
      for (const auto& [rank, index] : order) Consider(proposals[index], may_share);
    }
  }

  bool IsRelated() const {
    return std::ranges::any_of(chosen_, [&](const Proposal& chosen) {
      const uint32_t golden = port_.NodeOf(chosen.pair, kGolden);
      return chosen.errors.Distance() < kRelated && port_.sides[kGolden].varies[golden] &&
             !port_.graphs[kGolden].nodes[golden].is_given;
    });
  }

  void AddTwins() {
    const Graph& target = port_.graphs[kTarget];
    for (uint32_t node = 0; node < target.nodes.size(); ++node) {
      if (!by_node_[kTarget][node].empty() || barred_[node] || KindOf(target, node).empty() ||
          !HoldsFloats(target.nodes[node].value()) || IsPairedByViews(node))
        continue;
      std::optional<Proposal> best;
      for (const uint32_t golden : TwinsOf(node)) {
        const bool is_free =
            by_node_[kGolden][golden].empty() && KindOf(port_.graphs[kGolden], golden) == KindOf(target, node);
        const std::optional<Proposal> twin = is_free ? Between({node, golden}, Basis::kTwin, {}) : std::nullopt;
        if (twin && (!best || twin->errors.Distance() < best->errors.Distance() / kBeaten)) best = twin;
      }
      if (best) Accept(*best);
    }
  }

  std::vector<Pair> Take() && {
    std::vector<Pair> pairs;
    pairs.reserve(chosen_.size());
    for (Proposal& chosen : chosen_) pairs.push_back(std::move(chosen.pair));
    return pairs;
  }

 private:
  void Accept(const Proposal& proposal) {
    for (const size_t side : {kTarget, kGolden})
      by_node_[side][port_.NodeOf(proposal.pair, side)].push_back(chosen_.size());
    chosen_.push_back(proposal);
  }

  // The nearest reading of two nodes in these columns, or else in all.
  std::optional<Proposal> Between(std::array<uint32_t, 2> nodes, Basis basis,
                                  const std::array<std::string, 2>& texts) const {
    std::optional<Proposal> best;
    for (const Track& target : port_.sides[kTarget].TracksOf(nodes[kTarget])) {
      for (const Track& golden : port_.sides[kGolden].TracksOf(nodes[kGolden])) {
        const bool is_padded = basis == Basis::kResult && MayBePadded(target.width(), golden.width());
        const auto columns = [&](size_t side, int64_t width) {
          if (!texts[side].empty()) return Columns::Parse(texts[side], width);
          return std::optional(Columns::Range(0, is_padded ? std::min(target.width(), golden.width()) : width));
        };
        const std::optional<Columns> own = columns(kTarget, target.width());
        const std::optional<Columns> other = columns(kGolden, golden.width());
        if (!own || !other || own->size() != other->size() || !target.HasRowsOf(golden)) continue;
        // Results of one shape have their axes in one order.
        const auto& [ours, theirs] = std::tie(target.blocks[0].reading, golden.blocks[0].reading);
        if (basis == Basis::kResult && ours.shape == theirs.shape && ours.order != theirs.order) continue;
        const Pair pair{
            {port_.sides[kTarget].IndexOf(target), port_.sides[kGolden].IndexOf(golden)}, {*own, *other}, basis};
        const RowErrors errors = matcher_.Compare(sketches_[kTarget][pair.tracks[kTarget]], *own,
                                                  sketches_[kGolden][pair.tracks[kGolden]], *other);
        const bool is_better = !best || errors.Distance() < std::min(kRelated, best->errors.Distance() / kBeaten);
        if (is_better && !port_.TokensOf(pair).empty()) best = {pair, errors};
      }
    }
    return best;
  }

  std::vector<Proposal> BetweenResults(const Result& target, const Result& golden) const {
    std::vector<Proposal> found;
    for (const uint32_t own : target.nodes) {
      for (const uint32_t other : golden.nodes) {
        const bool alike = HoldsFloats(port_.graphs[kTarget].nodes[own].value()) ==
                           HoldsFloats(port_.graphs[kGolden].nodes[other].value());
        if (const auto proposal = alike ? Between({own, other}, Basis::kResult, {}) : std::nullopt)
          found.push_back(*proposal);
      }
    }
    return found;
  }

  // Whether each of the two is something else of the other side's, as where the models return other things.
  bool AreOtherThings(const Proposal& results, const std::vector<Proposal>& proposals) const {
    const auto has_better = [&](size_t side) {
      return std::ranges::any_of(proposals, [&](const Proposal& other) {
        return other.pair.tracks[side] == results.pair.tracks[side] &&
               other.errors.Distance() < results.errors.Distance() / (2 * kBeaten) &&
               port_.NodeOf(other.pair, 1 - side) != port_.NodeOf(results.pair, 1 - side);
      });
    };
    return has_better(kTarget) && has_better(kGolden);
  }

  // Results pair by their names, then by their places, and then by their contents.
  void PairResults(const std::vector<Proposal>& proposals) {
    const std::vector<Result> targets = ResultsOf(port_.graphs[kTarget]);
    const std::vector<Result> goldens = ResultsOf(port_.graphs[kGolden]);
    struct Candidate {
      double rank;
      size_t target;
      size_t golden;
      std::vector<Proposal> pairs;
    };
    std::vector<Candidate> candidates;
    for (size_t target = 0; target < targets.size(); ++target) {
      for (size_t golden = 0; golden < goldens.size(); ++golden) {
        std::vector<Proposal> pairs = BetweenResults(targets[target], goldens[golden]);
        if (pairs.empty() || targets[target].optional != goldens[golden].optional) continue;
        const std::string_view slot = targets[target].slot;
        const bool is_named = slot == goldens[golden].slot && slot.find_first_not_of("0123456789.") != slot.npos;
        if (!is_named && (targets.size() != goldens.size() || targets.size() == 1) &&
            AreOtherThings(pairs[0], proposals))
          continue;
        // A caller can tell equally many results only by their places.
        const bool is_placed = target == golden && targets.size() == goldens.size();
        candidates.push_back({is_named    ? -2
                              : is_placed ? -1
                                          : std::min(pairs[0].errors.Distance(), kRelated),
                              target, golden, std::move(pairs)});
      }
    }
    std::ranges::stable_sort(candidates, {}, &Candidate::rank);
    std::array<std::set<size_t>, 2> taken;
    for (const Candidate& candidate : candidates) {
      if (taken[kTarget].contains(candidate.target) || !taken[kGolden].insert(candidate.golden).second) continue;
      taken[kTarget].insert(candidate.target);
      for (const Proposal& proposal : candidate.pairs) {
        const auto is_same = [&](size_t index) {
          return chosen_[index].pair.tracks == proposal.pair.tracks &&
                 chosen_[index].pair.columns == proposal.pair.columns;
        };
        const std::vector<size_t>& known = by_node_[kTarget][port_.NodeOf(proposal.pair, kTarget)];
        const auto same = std::ranges::find_if(known, is_same);
        same == known.end() ? Accept(proposal) : void(chosen_[*same].pair.basis = Basis::kResult);
      }
    }
  }

  // How a proposal stands against the pairs that have some of its columns on one side.
  struct Rivalry {
    double behind = 0;  // The most by which it is further off than one of them.
    RowErrors covered;  // It has the rows that any of them has.
    bool is_certain = false;
  };

  Rivalry RivalryOf(const Proposal& proposal, size_t side) const {
    Rivalry rivalry;
    for (const size_t index : by_node_[side][port_.NodeOf(proposal.pair, side)]) {
      const Proposal& rival = chosen_[index];
      const bool is_read_alike = rival.pair.tracks[side] == proposal.pair.tracks[side];
      if (is_read_alike && !Overlap(rival.pair.columns[side], proposal.pair.columns[side])) continue;
      rivalry.behind = std::max(rivalry.behind, proposal.errors.Over(rival.errors).value_or(0));
      rivalry.is_certain = rivalry.is_certain || rival.pair.IsCertain() || !is_read_alike;
      std::ranges::transform(rivalry.covered.squares, rival.errors.squares, rivalry.covered.squares.begin(),
                             std::plus());
    }
    return rivalry;
  }

  // Copies of a tensor on one side may all pair with the other side's.
  void Consider(Proposal proposal, bool may_share) {
    const Rivalry of_target = RivalryOf(proposal, kTarget);
    const Rivalry of_golden = RivalryOf(proposal, kGolden);
    if (std::max(of_target.behind, of_golden.behind) > kBeaten) return;
    const double nearest = nearest_
                               .try_emplace({proposal.pair.tracks[kTarget], proposal.pair.columns[kTarget].start},
                                            proposal.errors.Distance())
                               .first->second;
    if (!may_share &&
        (!proposal.errors.HasRowBeyond(of_golden.covered) || proposal.errors.Distance() > kAsNear * nearest))
      return;
    const bool is_barred = barred_[port_.NodeOf(proposal.pair, kTarget)];
    if (is_barred || of_target.is_certain || !proposal.errors.HasRowBeyond(of_target.covered)) {
      const bool is_copy = of_target.behind > 1 / kCopy && of_target.behind <= kCopy;
      if (!is_copy || !proposal.errors.HasRowBeyond(of_golden.covered)) return;
      proposal.pair.is_copy = true;
    }
    Accept(proposal);
  }

  // Both sides may fuse one projection, each in an order of its own. Its parts then show whether it is right.
  bool IsPairedByViews(uint32_t node) const {
    const Graph& target = port_.graphs[kTarget];
    return std::ranges::any_of(target.nodes[node].readers, [&](uint32_t reader) {
      return target.nodes[reader].is_view && !by_node_[kTarget][reader].empty();
    });
  }

  // Adds the golden's nodes that read this one, or a view of it.
  void AddReaders(uint32_t golden, std::set<uint32_t>& readers) const {
    for (const uint32_t reader : port_.graphs[kGolden].nodes[golden].readers)
      port_.graphs[kGolden].nodes[reader].is_view ? AddReaders(reader, readers) : void(readers.insert(reader));
  }

  // The golden's nodes that read a partner of each of a node's operands.
  std::set<uint32_t> TwinsOf(uint32_t node) const {
    const Graph& target = port_.graphs[kTarget];
    const Graph& golden = port_.graphs[kGolden];
    std::optional<std::set<uint32_t>> twins;
    if (target.nodes[node].is_given) {
      twins.emplace();
      for (const Batch& batch : port_.tokens.sides[kGolden].batches) {
        if (batch.given != kNoIndex && HoldsFloats(golden.nodes[batch.given].value())) twins->insert(batch.given);
      }
    }
    for (const uint32_t input : target.nodes[node].inputs) {
      if (!port_.sides[kTarget].varies[input] || !HoldsFloats(target.nodes[input].value())) continue;
      std::set<uint32_t> readers;
      const bool has_own =
          !by_node_[kTarget][input].empty() || !target.nodes[input].is_view || target.nodes[input].inputs.empty();
      for (const size_t index : by_node_[kTarget][has_own ? input : target.nodes[input].inputs[0]])
        AddReaders(port_.NodeOf(chosen_[index].pair, kGolden), readers);
      if (twins) std::erase_if(readers, [&](uint32_t reader) { return !twins->contains(reader); });
      twins = std::move(readers);
    }
    return twins.value_or(std::set<uint32_t>());
  }

  const Port& port_;
  const std::array<std::vector<Sketch>, 2> sketches_;
  SketchMatcher matcher_;
  std::vector<Proposal> chosen_;
  std::array<std::vector<std::vector<size_t>>, 2> by_node_;
  std::map<std::pair<uint32_t, int64_t>, double> nearest_;  // By the target's track and first column.
  std::vector<bool> barred_;  // By the target's node: the user has said what it pairs with.
};

}  // namespace

bool Resolve(Port& port, std::span<const GivenPair> given, WorkerPool& pool) {
  Resolver resolver(port, pool);
  resolver.AddGiven(given);
  resolver.AddResultsAndContents();
  if (!resolver.IsRelated() && given.empty() && !ShareWeights(port)) return false;
  resolver.AddTwins();
  port.SetPairs(std::move(resolver).Take());
  return true;
}

}  // namespace opdiff::port
