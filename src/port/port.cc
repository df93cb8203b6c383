#include "port/port.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "diagnose/quantization.h"
#include "diagnose/replay/replayer.h"
#include "port/choices.h"
#include "port/errors.h"
#include "port/own_errors.h"
#include "port/resolver.h"
#include "port/views.h"

namespace opdiff::port {
namespace {

// The relative error of one product whose weights have this format, in blocks or by rows. By Quantization.
constexpr double kQuantizationNoise[] = {0, 0.01, 0.1, 0.04};

Noise NoiseOf(const std::array<std::vector<Run>, 2>& runs, const Job& job) {
  Noise noise{.precision = job.precision};
  for (const std::vector<Run>& side : runs) {
    for (const Run& run : side) {
      for (const Operator& op : run.ops) {
        for (const Value& value : op.values) {
          const std::optional<DType> dtype = value.dtype();
          if (dtype != noise.precision && dtype && SizeOf(*dtype) > 1 && Floor(dtype) > Floor(noise.precision))
            noise.precision = dtype;
          if (value.IsTensor() && value.scalar.HasText())
            noise.quantization =
                std::max(noise.quantization, kQuantizationNoise[static_cast<size_t>(RecordedFormat(value))]);
        }
      }
    }
  }
  if (job.quantized) noise.quantization = kQuantizationNoise[static_cast<size_t>(*job.quantized)];
  noise.roundoff = UnitRoundoff(noise.precision.value_or(DType::kFloat32));
  // Two implementations sum in other orders, and approximate their exponentials otherwise.
  noise.floor = std::max(noise.roundoff, replay::kLeastLimit);
  return noise;
}

bool IsOtherLayout(const Tokens& tokens) {
  const auto is_mostly_paired = [](const TokenSide& side) { return side.paired.size() > side.unpaired.size(); };
  const auto has_same_batches = [&] {
    return std::ranges::equal(tokens.sides[kTarget].batches, tokens.sides[kGolden].batches,
                              [](const Batch& a, const Batch& b) { return a.rows == b.rows && a.length == b.length; });
  };
  // One pass of another length is another input, and no other layout.
  const bool is_cut =
      tokens.sides[kTarget].batches.size() == 1 && tokens.sides[kGolden].batches.size() == 1 && !has_same_batches() &&
      std::ranges::equal(tokens.sides[kTarget].paired, tokens.sides[kGolden].paired, {}, &Token::text, &Token::text) &&
      !(tokens.sides[kTarget].unpaired.empty() && tokens.sides[kGolden].unpaired.empty());
  return !tokens.AreLaidOutAlike() && !is_cut && std::ranges::all_of(tokens.sides, is_mostly_paired);
}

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
      "{}: rounding has tipped a discrete choice, such as a route, for {} of {}, which are judged only by replay from "
      "there on; to rule that out, compare in float32",
      run.origin, Grouped(tipped), Counted(port.tokens.size(), "token"));
  (2 * tipped > port.tokens.size() ? run.gaps : run.warnings).push_back(text);
}

// A pass says that every result was compared, for every token.
void NoteUncovered(const Port& port, size_t side, Run& run) {
  const std::string_view other = side == kTarget ? "golden" : "target";
  for (const Run& own : port.runs[side]) {
    AddMessages(own.gaps, run.gaps);
    AddMessages(own.warnings, run.warnings);
    if (std::ranges::any_of(own.ops, [](const Operator& op) { return op.phase != Phase::kForward; })) {
      AddMessages(
          {Format("{}: has gradients, which are not compared between two implementations; record only the forward "
                  "pass, with backward=False",
                  run.origin)},
          run.gaps);
    }
  }
  if (const std::vector<Token>& lone = port.tokens.sides[side].unpaired; !lone.empty()) {
    run.gaps.push_back(Format("{}: has {} that the {} lacks, from {} on; give both runs the same inputs", run.origin,
                              Counted(lone.size(), port.tokens.kind == TokenKind::kSamples ? "sample" : "token"), other,
                              PlaceOf(lone[0], port.tokens.kind)));
  }
  std::vector<std::string> results;
  for (const uint32_t node : UnpairedResults(port, side)) results.push_back(port.graphs[side].nodes[node].Name());
  if (!results.empty()) {
    run.gaps.push_back(Format("{}: no result of the {} pairs with {}; return or tap the same results in both runs",
                              run.origin, other, Listed(results)));
  }
}

// A product that the golden's formulas do not reach is at least held to its own.
void ReplayOtherProducts(Port& port, WorkerPool& pool) {
  pool.ForEach(port.graphs[kTarget].nodes.size(), [&](size_t node) {
    const std::vector<uint32_t>& pairs = port.by_node[kTarget][node];
    const auto is_open = [&](uint32_t pair) {
      return !port.pairs[pair].own_error && SizeOfError(port.pairs[pair].metrics) > 2 * port.noise.floor;
    };
    if (std::ranges::none_of(pairs, is_open) || port.noise.quantization > 0 ||
        !port.graphs[kTarget].UnitOf(static_cast<uint32_t>(node)).op->Has(Trait::kMatrixProduct))
      return;
    const std::optional<Replay> own = ReplayByItself(port, static_cast<uint32_t>(node));
    if (own && own->Failed()) port.pairs[pairs[0]].own_error = own;
  });
}

}  // namespace

std::optional<MeasuredRuns> Compare(std::array<std::vector<Run>, 2>& runs, Ground ground, const Job& job,
                                    WorkerPool& pool, Progress* progress) {
  std::array<Graph, 2> graphs;
  pool.ForEach(2, [&](size_t side) { graphs[side] = MakeGraph(runs[side]); });
  if (graphs[kTarget].nodes.empty() || graphs[kGolden].nodes.empty()) return std::nullopt;
  Tokens tokens = AlignTokens(ReadBatches(graphs));
  if (ground == Ground::kOtherBatches ? !IsOtherLayout(tokens)
                                      : tokens.size() == 0 && (tokens.forks.empty() || tokens.kind != TokenKind::kIds))
    return std::nullopt;
  auto port = std::make_unique<Port>(std::move(graphs), std::move(tokens));
  port->noise = NoiseOf(runs, job);
  if (port->tokens.size() > 0 && !Resolve(*port, job.given, pool)) return std::nullopt;
  FindTippedChoices(*port);
  MeasureAndConfirm(*port, pool, progress);
  FindOwnErrors(*port, pool);
  ReplayOtherProducts(*port, pool);
  port->runs = std::move(runs);
  MeasuredRuns views = Views::MakeRuns(std::move(port));
  const Port& made = views.port->port();
  NoteForks(made, views.target);
  NoteTippedTokens(made, views.target);
  if (made.tokens.size() == 0) return views;
  NoteUncovered(made, kTarget, views.target);
  NoteUncovered(made, kGolden, views.golden);
  return views;
}

}  // namespace opdiff::port
