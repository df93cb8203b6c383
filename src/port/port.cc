#include "port/port.h"

#include <algorithm>

#include "diagnose/difference.h"
#include "diagnose/quantization.h"
#include "diagnose/replay/replayer.h"
#include "port/choices.h"
#include "port/coverage.h"
#include "port/errors.h"
#include "port/own_errors.h"
#include "port/resolver.h"
#include "port/views.h"
#include "run/operators.h"

namespace opdiff::port {
namespace {

// The relative error of one product whose weights have this format, in blocks or by rows. By Quantization.
constexpr double kQuantizationNoise[] = {0, 0.01, 0.1, 0.04};

// Of the operators that lead to a result, so that a narrow tensor which nothing reads excuses nothing.
void AddNoiseOf(const Graph& graph, Noise& noise) {
  std::vector<bool> matters(graph.nodes.size());
  for (const Pass& pass : graph.passes) {
    for (const Pass::Result& result : pass.results) matters[result.node] = true;
  }
  const bool has_results = std::ranges::count(matters, true) > 0;
  for (size_t node = matters.size(); node-- > 0;) {
    if (has_results && !matters[node]) continue;
    for (const uint32_t input : graph.nodes[node].inputs) matters[input] = true;
    for (const Value& value : graph.UnitOf(static_cast<uint32_t>(node)).op->values) {
      const std::optional<DType> dtype = value.dtype();
      if (dtype && SizeOf(*dtype) > 1 && Floor(dtype) > Floor(noise.precision)) noise.precision = dtype;
      noise.quantization = std::max(noise.quantization, kQuantizationNoise[static_cast<size_t>(RecordedFormat(value))]);
    }
  }
}

Noise NoiseOf(const std::array<Graph, 2>& graphs, const Job& job) {
  Noise noise{.precision = job.precision};
  for (const Graph& graph : graphs) AddNoiseOf(graph, noise);
  if (job.quantized) noise.quantization = kQuantizationNoise[static_cast<size_t>(*job.quantized)];
  noise.roundoff = UnitRoundoff(noise.precision.value_or(DType::kFloat32));
  // Two implementations sum in other orders, and approximate their exponentials otherwise.
  noise.floor = std::max(noise.roundoff, replay::kLeastLimit);
  return noise;
}

// Texts that are only longer or shorter, or only padded otherwise, are another input. A generation that parts from the
// other side's text at its first token has shown its layout only in the number of its passes.
bool IsOtherLayout(const Tokens& tokens) {
  const auto is_mostly_paired = [](const TokenSide& side) { return side.paired.size() > side.unpaired.size(); };
  const bool parts_at_once = tokens.sides[kTarget].batches.size() != tokens.sides[kGolden].batches.size() &&
                             std::ranges::count(tokens.forks, true, &Fork::generated) > 0;
  return (parts_at_once || !tokens.AreLaidOutAlike()) && std::ranges::all_of(tokens.sides, is_mostly_paired);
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
  port->noise = NoiseOf(port->graphs, job);
  if (port->tokens.size() > 0 && !Resolve(*port, job.given, pool)) return std::nullopt;
  FindTippedChoices(*port);
  MeasureAndConfirm(*port, pool, progress);
  FindOwnErrors(*port, pool);
  ReplayOtherProducts(*port, pool);
  port->runs = std::move(runs);
  MeasuredRuns views = Views::MakeRuns(std::move(port));
  NoteCoverage(views.port->port(), ground, job, pool, views.target, views.golden);
  return views;
}

}  // namespace opdiff::port
