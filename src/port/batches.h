// What each pass of a model was given, and which texts its tokens belong to.

#pragma once

#include <array>
#include <vector>

#include "port/graph.h"

namespace opdiff::port {

// Much of this folder treats both implementations alike, and has them in arrays of two.
inline constexpr size_t kTarget = 0;
inline constexpr size_t kGolden = 1;

// The tokens of one pass, row by row. A model that takes no tokens has one for each sample, such as an image.
struct Batch {
  int64_t rows = 0;
  int64_t length = 0;
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;  // These two are empty unless they were recorded.
  std::vector<bool> padded;
  bool continues = false;     // Its rows go on from those of the pass before, as far as that shows without positions.
  uint32_t given = kNoIndex;  // The node that the ids were taken from.

  int64_t tokens() const { return rows * length; }
};

enum class TokenKind : uint8_t {
  kIds,      // Both sides recorded them.
  kVectors,  // Tokens were told apart by what the first tensor holds for them.
  kSamples,  // Likewise, but each stands for a whole sample.
};

struct Batches {
  TokenKind kind = TokenKind::kIds;
  std::array<std::vector<Batch>, 2> sides;  // By pass.
};

// What the name of an input says that it holds.
enum class Purpose : uint8_t { kMask, kPositions, kTypes, kLabels, kIds, kUnknown };
Purpose PurposeOf(std::string_view name);

// What the model was given. Without modules, those are a graph's inputs, or the taps before the first floats.
std::vector<const Value*> GivenValues(const Pass& pass);

// By pass. It is empty unless the first has ids. Throws Error.
std::vector<Batch> ReadIds(const Graph& graph);

// Where a side recorded no ids, tokens with like contents get equal ones. Throws Error.
Batches ReadBatches(const std::array<Graph, 2>& graphs);

}  // namespace opdiff::port
