// Two implementations of one model, and the pairs of views between them.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/evidence.h"
#include "port/tracks.h"

namespace opdiff::port {

// What proposed a pair.
enum class Basis : uint8_t {
  kContent,
  kTwin,    // The same kind of operator made both, from partners.
  kResult,  // Each model returns one.
  kGiven,   // The user says so.
};

// Some columns of a track of the target, and as many of one of the golden. Its rows are the tokens that both have.
struct Pair {
  std::array<uint32_t, 2> tracks{};
  std::array<Columns, 2> columns;
  Basis basis = Basis::kContent;
  // Its target has a partner already, of which its golden is a copy. It only serves as an operand of the golden's.
  bool is_copy = false;
  Metrics metrics;
  std::optional<Replay> own_error;

  bool IsCertain() const { return basis >= Basis::kResult; }
};

// A pair as users write it. Without a golden, the target's tensor pairs with nothing.
struct GivenPair {
  std::array<std::string, 2> tensors;
  std::array<std::string, 2> columns;  // An empty text means all.
  std::string place;                   // The file and the line, for messages.
};

// What rounding and quantization may do in one operator.
struct Noise {
  std::optional<DType> precision;
  double roundoff = 0;
  double floor = 0;
  double quantization = 0;
};

// Calls `read` with each index. One that throws Error stops no other, and the first such message is added to the list.
void ForEachReadable(WorkerPool& pool, size_t count, std::vector<std::string>& unreadable,
                     const WorkerPool::Body& read);

// It cannot be moved, as its parts point to each other.
struct Port {
  Port(std::array<Graph, 2> own_graphs, Tokens own_tokens);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  const Track& TrackOf(const Pair& pair, size_t side) const { return sides[side].tracks[pair.tracks[side]]; }
  uint32_t NodeOf(const Pair& pair, size_t side) const { return TrackOf(pair, side).node; }
  std::pair<uint64_t, uint64_t> SitesOf(const Pair& pair) const {
    return {graphs[kTarget].nodes[NodeOf(pair, kTarget)].site, graphs[kGolden].nodes[NodeOf(pair, kGolden)].site};
  }
  // Whether both tracks have a token.
  bool Has(const Pair& pair, uint32_t token) const {
    return sides[kTarget].Find(TrackOf(pair, kTarget), token) && sides[kGolden].Find(TrackOf(pair, kGolden), token);
  }
  // The tokens in which a pair is judged.
  std::vector<uint32_t> TokensOf(const Pair& pair) const;
  TensorPtr View(const Pair& pair, size_t side, const std::vector<uint32_t>& rows) const {
    return sides[side].View(TrackOf(pair, side), rows, pair.columns[side]);
  }
  // Whether a node has a pair that is judged; for the golden, any pair.
  bool IsPaired(size_t side, uint32_t node) const { return !by_node[side][node].empty(); }
  // The nodes without a pair between this one and the paired ones before it, in their order.
  std::vector<uint32_t> RegionOf(size_t side, uint32_t node) const;
  // The pairs of those paired ones.
  std::vector<uint32_t> PairsBefore(size_t side, uint32_t node) const;
  // Sorts the pairs by the target's nodes, and fills in `by_node`.
  void SetPairs(std::vector<Pair> chosen);

  std::array<std::vector<Run>, 2> runs;
  std::array<Graph, 2> graphs;
  Tokens tokens;
  std::array<Side, 2> sides;

  Noise noise;

  std::vector<Pair> pairs;
  std::array<std::vector<std::vector<uint32_t>>, 2> by_node;
  // By token: the golden's first node after a choice that rounding has tipped, or kNoIndex.
  std::vector<uint32_t> tipped_at;
  std::vector<std::string> unreadable;  // Messages for the tensors that could not be read.
};

}  // namespace opdiff::port
