#include "port/pairs.h"

#include <algorithm>
#include <set>
#include "opdiff/error.h"

namespace opdiff::port {
namespace {

// A search through nodes without a pair ends after so many, so that it costs no more than linear time in all.
constexpr size_t kLargestRegion = 512;

}  // namespace

void ForEachReadable(WorkerPool& pool, size_t count, std::vector<std::string>& unreadable,
                     const WorkerPool::Body& read) {
  std::vector<std::string> failures(count);
  pool.ForEachReading(count, [&](size_t index) {
    try {
      read(index);
    } catch (const Error& error) {
      failures[index] = error.what();
    }
  });
  const auto first = std::ranges::find_if(failures, [](const std::string& failure) { return !failure.empty(); });
  if (first != failures.end()) unreadable.push_back(*first);
}

Port::Port(std::array<Graph, 2> own_graphs, Tokens own_tokens)
    : graphs(std::move(own_graphs)),
      tokens(std::move(own_tokens)),
      sides{Side(graphs[kTarget], tokens.sides[kTarget], tokens.kind),
            Side(graphs[kGolden], tokens.sides[kGolden], tokens.kind)},
      tipped_at(tokens.size(), kNoIndex) {
  SetPairs({});
}

std::vector<uint32_t> Port::TokensOf(const Pair& pair) const {
  const Track& target = TrackOf(pair, kTarget);
  const Track& golden = TrackOf(pair, kGolden);
  if (target.IsWhole()) return {0};
  std::vector<uint32_t> shared;
  for (uint32_t token = 0; token < tokens.size(); ++token) {
    if (golden.node < tipped_at[token] && Has(pair, token)) shared.push_back(token);
  }
  return shared;
}

std::vector<uint32_t> Port::RegionOf(size_t side, uint32_t node) const {
  std::set<uint32_t, std::greater<>> region = {node};
  for (auto at = region.begin(); at != region.end() && region.size() < kLargestRegion; ++at) {
    for (const uint32_t input : graphs[side].nodes[*at].inputs) {
      if (!IsPaired(side, input)) region.insert(input);
    }
  }
  return {region.rbegin(), std::prev(region.rend())};
}

std::vector<uint32_t> Port::PairsBefore(size_t side, uint32_t node) const {
  std::vector<uint32_t> region = RegionOf(side, node);
  region.push_back(node);
  std::set<uint32_t> before;
  for (const uint32_t member : region) {
    for (const uint32_t input : graphs[side].nodes[member].inputs)
      before.insert(by_node[side][input].begin(), by_node[side][input].end());
  }
  return {before.begin(), before.end()};
}

void Port::SetPairs(std::vector<Pair> chosen) {
  pairs = std::move(chosen);
  std::ranges::stable_sort(pairs, {}, [&](const Pair& pair) {
    return std::tuple(NodeOf(pair, kTarget), pair.is_copy, pair.columns[kTarget].start);
  });
  for (const size_t side : {kTarget, kGolden}) {
    by_node[side].assign(graphs[side].nodes.size(), {});
    for (uint32_t index = 0; index < pairs.size(); ++index) {
      if (side == kGolden || !pairs[index].is_copy) by_node[side][NodeOf(pairs[index], side)].push_back(index);
    }
  }
}

}  // namespace opdiff::port
