#include "report/html/port_data.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "opdiff/error.h"
#include "port/culprit.h"
#include "port/views.h"
#include "report/words.h"

namespace opdiff::html {
namespace {

// The map of tokens has at most so many cells each way. Its tensors are read once more.
constexpr size_t kMostTensors = 96;
constexpr size_t kMostBands = 64;

// The worst error among the tokens of each band, in hundredths of a decade; null where the pair has none of them.
Json BandsJson(const port::Port& port, const port::Pair& pair, size_t band_size) try {
  const std::vector<uint32_t> tokens = port.TokensOf(pair);
  const std::vector<double> errors = port::ProfileOf(port, pair).tokens;
  std::vector<double> worst((port.tokens.size() + band_size - 1) / band_size, kUnknown);
  for (size_t at = 0; at < tokens.size(); ++at)
    worst[tokens[at] / band_size] = std::fmax(worst[tokens[at] / band_size], errors[at]);
  return Json::Each(worst, [](double error) {
    constexpr double kLeast = 1e-9;
    return std::isnan(error) ? Json() : Json(std::lround(100 * std::log10(std::max(error, kLeast))));
  });
} catch (const Error&) {
  return Json::List();  // It was readable a moment ago, which the pipeline notices.
}

}  // namespace

Json PortJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool) {
  if (!runs.port) return {};
  const port::Port& port = runs.port->port();
  const size_t stride = port.pairs.size() / kMostTensors + 1;
  Json pairs = Json::List();
  std::vector<size_t> mapped;
  for (size_t index = 0, count = 0; index < runs.pairing.values.size(); ++index) {
    const port::Pair* pair = runs.port->PairAt(index);
    if (pair == nullptr) continue;
    const State state = diagnosis.values[index].state;
    pairs.Append(Json::List({runs.pairing.values[index].target->op, port.NodeOf(*pair, port::kTarget),
                             port.NodeOf(*pair, port::kGolden), Name(state), pair->metrics.RelativeError(),
                             runs.port->Words(index)}));
    const bool is_shown = count++ % stride == 0 || state == State::kFaulty || pair->basis == port::Basis::kResult;
    if (is_shown && mapped.size() < 2 * kMostTensors && !port.TrackOf(*pair, port::kTarget).IsWhole())
      mapped.push_back(index);
  }
  const size_t band_size = std::max<size_t>((port.tokens.size() + kMostBands - 1) / kMostBands, 1);
  std::vector<Json> columns(mapped.size());
  pool.ForEach(mapped.size(), [&](size_t at) {
    columns[at] = Json::List(
        {runs.pairing.values[mapped[at]].target->op, BandsJson(port, *runs.port->PairAt(mapped[at]), band_size)});
  });
  Json bands = Json::List();
  for (size_t first = 0; first < port.tokens.size(); first += band_size) {
    const size_t count = std::min(band_size, port.tokens.size() - first);
    bands.Append(port::PlaceOf(port.tokens.sides[port::kTarget].paired[first], port.tokens.kind) +
                 (count > 1 ? Format(" and the next {}", count - 1) : ""));
  }
  return Json::Object({{"targetNodes", port.graphs[port::kTarget].nodes.size()},
                       {"goldenNodes", port.graphs[port::kGolden].nodes.size()},
                       {"pairs", pairs},
                       {"bands", bands},
                       {"columns", Json::Each(columns)}});
}

}  // namespace opdiff::html
