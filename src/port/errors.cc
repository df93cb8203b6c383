#include "port/errors.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "measure/measure.h"
#include "tensor/decode.h"

namespace opdiff::port {
namespace {

// An error has gone if the next pairs have under a third of it. Beyond the second number it may saturate on the way.
constexpr double kGone = 3;
constexpr double kSaturated = 0.3;
// One that has shrunk so many times does no harm, whatever it was.
constexpr double kWhollyGone = 1000;
// An error is found in another if half of it is, or if it makes up half of that.
constexpr double kFoundShare = 0.5;
// So many elements show that.
constexpr uint64_t kMostElements = 64 << 10;
// The worst row of a sound tensor may be this many times as far off as the whole.
constexpr double kWorstRow = 4;

// The first elements of a pair's views.
struct Differences {
  Differences(const Port& port, const Pair& pair, const std::vector<uint32_t>& tokens) {
    const TensorPtr target = port.View(pair, kTarget, tokens);
    const uint64_t count = std::min(target->elements(), kMostElements);
    golden = ReadNumbers<float>(*port.View(pair, kGolden, tokens), 0, count);
    errors = ReadNumbers<float>(*target, 0, count);
    std::ranges::transform(errors, golden, errors.begin(),
                           [](float a, float b) { return std::isfinite(a - b) ? a - b : 0; });
  }

  std::vector<float> golden;
  std::vector<float> errors;
};

// Whether the error of one pair is a part of that of a later one, as of a branch in the residual stream.
bool IsFoundIn(const Port& port, const Pair& pair, const Pair& later) {
  const Track& own = port.TrackOf(pair, kTarget);
  if (!own.HasRowsOf(port.TrackOf(later, kTarget)) || pair.columns[kTarget] != later.columns[kTarget]) return false;
  std::vector<uint32_t> shared;
  std::ranges::set_intersection(port.TokensOf(pair), port.TokensOf(later), std::back_inserter(shared));
  const uint64_t stride = 1 + shared.size() * static_cast<uint64_t>(own.inner() * own.width()) / kMostElements;
  std::vector<uint32_t> tokens;
  for (size_t at = 0; at < shared.size(); at += stride) tokens.push_back(shared[at]);
  if (tokens.empty()) return false;
  const Differences earlier(port, pair, tokens);
  const std::vector<float>& a = earlier.errors;
  const std::vector<float> b = Differences(port, later, tokens).errors;
  // Each row counts by its relative error, so that neither sound rows nor one with massive activations decide.
  const auto width = static_cast<size_t>(pair.columns[kTarget].size());
  double found = 0;
  double rows = 0;
  for (size_t first = 0; first < a.size(); first += width) {
    const auto dot = [&](const std::vector<float>& x, const std::vector<float>& y) {
      const size_t end = std::min(first + width, a.size());
      return std::inner_product(x.data() + first, x.data() + end, y.data() + first, 0.0);
    };
    const double squares = dot(a, a);
    const double weight = std::min(1.0, squares / dot(earlier.golden, earlier.golden));
    if (!(squares > 0)) continue;
    found += dot(b, b) > 0 ? weight * dot(a, b) / std::min(squares, std::sqrt(squares * dot(b, b))) : 0;
    rows += weight;
  }
  return found > kFoundShare * rows;
}

class Confirmer {
 public:
  explicit Confirmer(const Port& port) : port_(port), kept_(port.pairs.size()), found_in_(port.pairs.size()) {}

  std::vector<Pair> Confirm() && {
    Walk();
    // The same two places hold the same thing in every layer, so sound pairs in the others vouch for this one.
    for (uint32_t index = 0; index < port_.pairs.size(); ++index) {
      const Pair& pair = port_.pairs[index];
      if (!pair.is_copy) votes_[port_.SitesOf(pair)] += !kept_[index] ? -1 : IsSound(pair) ? 1 : 0;
    }
    Walk();
    std::vector<Pair> pairs;
    for (uint32_t index = 0; index < port_.pairs.size(); ++index) {
      const Pair& pair = port_.pairs[index];
      const auto stands_for = [&](uint32_t other) { return kept_[other]; };
      if (pair.is_copy ? std::ranges::any_of(port_.by_node[kTarget][port_.NodeOf(pair, kTarget)], stands_for)
                       : kept_[index])
        pairs.push_back(pair);
    }
    return pairs;
  }

 private:
  static constexpr size_t kMostNext = 16;

  double Floor() const { return port_.noise.floor + port_.noise.quantization; }

  double SizeBefore(const Pair& pair) const {
    double size = 0;
    for (const uint32_t before : port_.PairsBefore(kTarget, port_.NodeOf(pair, kTarget)))
      size = std::max(size, SizeOfError(port_.pairs[before].metrics));
    return size;
  }

  bool IsSound(const Pair& pair) const {
    return SizeOfError(pair.metrics) < std::min(kSaturated / kGone, kGone * (SizeBefore(pair) + Floor()));
  }

  bool Stays(uint32_t index, const std::vector<uint32_t>& next) {
    const Pair& pair = port_.pairs[index];
    if (pair.IsCertain()) return true;
    // Nothing reads it, so it matters to no result.
    if (next.empty()) return SizeOfError(pair.metrics) <= 2 * (SizeBefore(pair) + Floor());
    double after = 0;
    for (const uint32_t later : next) after = std::max(after, SizeOfError(port_.pairs[later].metrics));
    if (std::min(SizeOfError(pair.metrics), kSaturated) <= kGone * (after + Floor() / kGone)) return true;
    if (std::min(SizeOfError(pair.metrics), kSaturated) > kWhollyGone * (after + Floor())) return false;
    if (const auto vote = votes_.find(port_.SitesOf(pair)); vote != votes_.end() && vote->second > 0) return true;
    return std::ranges::any_of(next, [&](uint32_t later) {
      const auto [known, is_new] = found_in_[index].try_emplace(later);
      if (is_new) known->second = IsFoundIn(port_, pair, port_.pairs[later]);
      return known->second;
    });
  }

  // It goes from the results backwards, so that a pair is only confirmed by those that have been.
  void Walk() {
    const std::vector<Node>& nodes = port_.graphs[kTarget].nodes;
    std::vector<std::vector<uint32_t>> first_kept(nodes.size());  // At or after each node.
    for (size_t node = nodes.size(); node-- > 0;) {
      std::vector<uint32_t> next;
      for (const uint32_t reader : nodes[node].readers)
        next.insert(next.end(), first_kept[reader].begin(), first_kept[reader].end());
      std::ranges::sort(next);
      next.erase(std::unique(next.begin(), next.end()), next.end());
      // A table that every layer reads would be confirmed by a fault in any.
      const bool is_shared = !port_.sides[kTarget].varies[node] || nodes[node].readers.size() > kMostNext;
      next.resize(std::min(next.size(), is_shared ? 2 : kMostNext));
      for (const uint32_t index : port_.by_node[kTarget][node]) {
        kept_[index] = Stays(index, next);
        if (kept_[index]) first_kept[node].push_back(index);
      }
      if (first_kept[node].empty()) first_kept[node] = std::move(next);
    }
  }

  const Port& port_;
  std::vector<bool> kept_;
  std::vector<std::map<uint32_t, bool>> found_in_;
  std::map<std::pair<uint64_t, uint64_t>, int> votes_;
};

}  // namespace

double SizeOfError(const Metrics& metrics) {
  if (metrics.nonfinite_mismatches > 0) return INFINITY;
  return std::max({metrics.RelativeError(), double{metrics.typical_row_error}, metrics.worst_row_error / kWorstRow});
}

void MeasureAndConfirm(Port& port, WorkerPool& pool, Progress* progress) {
  ForEachReadable(pool, port.pairs.size(), port.unreadable, [&](size_t index) {
    Pair& pair = port.pairs[index];
    const std::vector<uint32_t> tokens = pair.is_copy ? std::vector<uint32_t>() : port.TokensOf(pair);
    if (tokens.empty()) return;
    const TensorPtr target = port.View(pair, kTarget, tokens);
    const TensorPtr golden = port.View(pair, kGolden, tokens);
    if (progress != nullptr) progress->bytes_known += target->size_bytes() + golden->size_bytes();
    pair.metrics = Measure(*target, *golden, kForJudge, pool, progress);
  });
  std::vector<Pair> measured = std::exchange(port.pairs, {});
  std::erase_if(measured, [](const Pair& pair) { return !pair.is_copy && pair.metrics.elements == 0; });
  port.SetPairs(std::move(measured));
  port.SetPairs(Confirmer(port).Confirm());
}

}  // namespace opdiff::port
