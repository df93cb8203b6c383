#include "port/coverage.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "measure/measure.h"
#include "port/choices.h"
#include "run/operators.h"
#include "tensor/decode.h"

namespace opdiff::port {
namespace {

void NoteForks(const Port& port, Run& run) {
  for (const Fork& fork : port.tokens.forks) {
    if (!fork.generated) continue;
    const std::optional<ForkScores> scores = ScoresAt(port, fork);
    const std::string start = Format(
        "{}: the generations part at {}, which is {}, against {} in the golden, so only the tokens before it are "
        "judged",
        run.origin, PlaceOf(fork.next[kTarget], port.tokens.kind), fork.next[kTarget].id, fork.next[kGolden].id);
    if (scores && scores->IsNearTie()) {
      run.warnings.push_back(
          Format("{}; each side took its own best, by {:.2g} and {:.2g}, so if no fault is found, that was a near tie",
                 start, scores->margins[kTarget], scores->margins[kGolden]));
    } else {
      run.gaps.push_back(Format("{}; {}; decode greedily, or feed both runs the same tokens", start,
                                scores ? "that was no near tie, as a side did not take the token that it scored higher"
                                       : "no scores show whether that was a near tie"));
    }
  }
}

void NoteTippedTokens(const Port& port, Run& run) {
  const auto tipped = port.tokens.size() - static_cast<size_t>(std::ranges::count(port.tipped_at, kNoIndex));
  if (tipped == 0) return;
  const std::string text = Format(
      "{}: rounding has tipped a discrete choice, such as a route, for {} of {}, which are only judged by replays from "
      "there on; to rule that out, compare in float32",
      run.origin, Grouped(tipped), Counted(port.tokens.size(), "token"));
  (2 * tipped > port.tokens.size() ? run.gaps : run.warnings).push_back(text);
}

// A result that the other side does not return is vouched for by any tensor that has all its columns in their order,
// if the two models have some result in common.
bool Vouches(const Port& port, size_t side, const Pair& pair, bool has_common) {
  return pair.basis == Basis::kResult ||
         (has_common && pair.columns[side].IsAll(port.TrackOf(pair, side).width()) && pair.columns[1 - side].IsRange());
}

// Patterns name operators, so a word of a tensor's slot, such as "output", must not match.
void AddUnlessIgnored(const Job& job, const Run& run, const Value& result, std::vector<std::string>& names) {
  const auto covers = [&](const std::string& pattern) { return Matches(pattern, run.OperatorOf(result).name); };
  if (std::ranges::none_of(job.ignore, covers)) names.push_back(run.NameOf(result));
}

// A pass may call several models, such as two heads. Nothing later vouches for a result that nothing reads.
void AddLoneModels(const Port& port, const Job& job, size_t side, const Pass& pass, std::vector<std::string>& names) {
  const Graph& graph = port.graphs[side];
  for (const Operator& op : pass.ops) {
    const Value* made = IsModelCall(op) ? FirstTensor(op, Role::kOutput) : nullptr;
    const uint32_t node = made != nullptr ? graph.NodeOf(*made) : kNoIndex;
    if (node != kNoIndex && graph.nodes[node].readers.empty() && port.by_node[side][node].empty() &&
        std::ranges::count(pass.results, node, &Pass::Result::node) == 0)
      AddUnlessIgnored(job, *pass.run, *made, names);
  }
}

// Each result of each pass must be compared in some token. A pass whose tokens have no partners is noted for that.
std::vector<std::string> UnpairedResults(const Port& port, const Job& job, size_t side) {
  const Graph& graph = port.graphs[side];
  const TokenSide& tokens = port.tokens.sides[side];
  const bool has_common = std::ranges::count(port.pairs, Basis::kResult, &Pair::basis) > 0;
  std::vector<std::vector<uint32_t>> by_pass(graph.passes.size());
  for (uint32_t token = 0; token < tokens.paired.size(); ++token) by_pass[tokens.paired[token].pass].push_back(token);
  std::vector<std::string> names;
  for (uint32_t pass = 0; pass < graph.passes.size(); ++pass) {
    const auto covers = [&](uint32_t index) {
      const Pair& pair = port.pairs[index];
      const auto has = [&](uint32_t token) { return port.Has(pair, token); };
      return Vouches(port, side, pair, has_common) &&
             (port.TrackOf(pair, side).IsWhole() ? pass == 0 : std::ranges::any_of(by_pass[pass], has));
    };
    for (const Pass::Result& result : graph.passes[pass].results) {
      const Instance* instance = graph.nodes[result.node].In(pass);
      if (result.optional || (by_pass[pass].empty() && tokens.batches[pass].tokens() > 0) ||
          std::ranges::any_of(port.by_node[side][result.node], covers))
        continue;
      const Instance& named = instance != nullptr ? *instance : graph.nodes[result.node].instances[0];
      AddUnlessIgnored(job, *named.run, *named.value, names);
    }
    AddLoneModels(port, job, side, graph.passes[pass], names);
  }
  return names;
}

// Logits may be made for last tokens only, but for no fewer.
void NoteTextsWithoutResult(const Port& port, Run& run) {
  std::vector<const Pair*> results;
  for (const Pair& pair : port.pairs) {
    if (pair.basis == Basis::kResult && !port.TrackOf(pair, kTarget).IsWhole()) results.push_back(&pair);
  }
  std::map<uint32_t, uint32_t> lasts;
  for (uint32_t token = 0; token < port.tokens.size(); ++token)
    lasts[port.tokens.sides[kTarget].paired[token].text] = token;
  for (const Fork& fork : port.tokens.forks) lasts.erase(fork.next[kTarget].text);
  for (const auto& [text, token] : lasts) {
    if (results.empty() ||
        std::ranges::any_of(results, [&, last = token](const Pair* pair) { return port.Has(*pair, last); }))
      continue;
    return run.gaps.push_back(
        Format("{}: the two runs have no result in common for {}; return or tap the same results in both runs",
               run.origin, PlaceOf(port.tokens.sides[kTarget].paired[token], port.tokens.kind)));
  }
}

// Whether a row's largest number lies in the columns of a result that the other side lacks.
bool PaddingWins(const Port& port, const Pair& pair, size_t side) {
  const Track& track = port.TrackOf(pair, side);
  const auto width = static_cast<uint64_t>(track.width());
  if (pair.columns[side].IsAll(track.width())) return false;
  const TensorPtr rows = port.sides[side].View(track, port.TokensOf(pair), Columns::Range(0, track.width()));
  for (uint64_t first = 0; first < rows->elements(); first += width) {
    const std::vector<float> row = ReadNumbers<float>(*rows, first, width);
    if (std::ranges::max_element(row) - row.begin() >= pair.columns[side].size()) return true;
  }
  return false;
}

void NoteUncovered(const Port& port, const Job& job, size_t side, Run& run) {
  const std::string_view other = side == kTarget ? "golden" : "target";
  const TokenSide& tokens = port.tokens.sides[side];
  if (!tokens.unpaired.empty()) {
    run.gaps.push_back(
        Format("{}: has {} that the {} lacks, from {} on; give both runs the same inputs", run.origin,
               Counted(tokens.unpaired.size(), port.tokens.kind == TokenKind::kSamples ? "sample" : "token"), other,
               PlaceOf(tokens.unpaired[0], port.tokens.kind)));
  }
  if (tokens.fillers > 0) {
    run.warnings.push_back(Format("{}: ends its texts with {} of one id that the {} lacks, which are taken for padding",
                                  run.origin, Counted(tokens.fillers, "token"), other));
  }
  if (const std::vector<std::string> results = UnpairedResults(port, job, side); !results.empty()) {
    run.gaps.push_back(Format("{}: no result of the {} pairs with {}; return or tap the same results in both runs",
                              run.origin, other, Listed(results)));
  }
  for (const Pair& pair : port.pairs) {
    if (pair.basis != Basis::kResult || !PaddingWins(port, pair, side)) continue;
    AddMessages(
        {Format("{}: {} has {} that the {} lacks, and some token scores highest there; {}", run.origin,
                port.graphs[side].nodes[port.NodeOf(pair, side)].Name(),
                Counted(port.TrackOf(pair, side).width() - pair.columns[side].size(), "column"), other,
                side == kTarget ? "cut or mask that padding before you sample" : "give both runs the same vocabulary")},
        side == kTarget ? run.warnings : run.gaps);
  }
}

void NoteRuns(std::span<const Run> steps, Run& run) {
  for (const Run& step : steps) {
    AddMessages(step.gaps, run.gaps);
    AddMessages(step.warnings, run.warnings);
    if (std::ranges::all_of(step.ops, IsForward)) continue;
    AddMessages(
        {Format("{}: has gradients, which are not compared between two implementations; record only the forward "
                "pass, with backward=False",
                run.origin)},
        run.gaps);
  }
}

// One program has the same weights under the same names, even where no token reads them.
void NoteOtherWeights(const Port& port, WorkerPool& pool, Run& run) {
  std::array<std::map<std::pair<std::string_view, std::string_view>, Instance>, 2> weights;
  for (const size_t side : {kTarget, kGolden}) {
    for (const Unit& unit : port.graphs[side].units) {
      for (const Value& value : unit.IsModule() ? unit.op->values : std::span<const Value>()) {
        if (value.role == Role::kParameter && value.requires_grad.has_value() && value.shape().size() > 1 &&
            !value.file.empty() && HoldsFloats(value))
          weights[side].emplace(std::pair(unit.op->path, value.slot), Instance{unit.run, &value});
      }
    }
  }
  for (const auto& [name, own] : weights[kTarget]) {
    const auto other = weights[kGolden].find(name);
    if (other == weights[kGolden].end() || other->second.value->shape() != own.value->shape()) continue;
    const double error = Measure(*own.Open(), *other->second.Open(), {}, pool).RelativeError();
    if (error <= 2 * (port.noise.floor + port.noise.quantization)) continue;
    return run.gaps.push_back(Format("{}: {} is {:.2g}% off the golden's; check how it is loaded", run.origin,
                                     own.run->NameOf(*own.value), 100 * error));
  }
}

}  // namespace

void NoteCoverage(const Port& port, Ground ground, const Job& job, WorkerPool& pool, Run& target, Run& golden) {
  NoteRuns(port.runs[kTarget], target);
  NoteRuns(port.runs[kGolden], golden);
  AddMessages(port.unreadable, target.gaps);
  if (port.tokens.size() == 0) return;
  NoteForks(port, target);
  NoteTippedTokens(port, target);
  NoteUncovered(port, job, kTarget, target);
  NoteUncovered(port, job, kGolden, golden);
  if (target.gaps.empty() && golden.gaps.empty()) NoteTextsWithoutResult(port, target);
  if (ground != Ground::kOtherBatches) return;
  NoteOtherWeights(port, pool, target);
  if (port.tokens.HaveEqualBatches() || port.tokens.repeated > 0) {
    target.warnings.push_back(
        Format("{}: has the golden's inputs in another order, or some of them twice, and each is compared with its "
               "like; if that is not meant, check the loader",
               target.origin));
  }
}

std::vector<std::string> MatchedPatterns(const Port& port, std::vector<std::string> patterns) {
  std::erase_if(patterns, [&](const std::string& pattern) {
    const auto is_named = [&](const Unit& unit) { return Matches(pattern, unit.op->name); };
    return std::ranges::none_of(port.graphs,
                                [&](const Graph& graph) { return std::ranges::any_of(graph.units, is_named); });
  });
  return patterns;
}

}  // namespace opdiff::port
