// Reads a node as a matrix with a row for each token, whatever its shape in each pass.
//
// With 2 texts of 14 tokens, the shapes [2, 14, 96], [28, 96] and [2, 6, 14, 16] all have 28 rows of 96 columns. A
// shape that can be read in several ways gives several tracks, and their contents decide.

#pragma once

#include <optional>
#include <vector>

#include "port/columns.h"
#include "port/tokens.h"

namespace opdiff::port {

// What a tensor has rows for.
enum class Rows : uint8_t {
  kTokens,
  kPositions,  // It is a table that all rows of the batch share.
  kTexts,      // They count as the rows of each text's last token, as logits that were only made for that one are.
  kParts,      // Likewise for the texts that the other side shows in them.
  kWhole,      // The tensor of the first pass shows no batch, and is taken as one token.
};

// How one instance becomes a matrix: it is given `shape`, and its axes are then put in `order`.
struct Reading {
  Rows rows = Rows::kTokens;
  Shape shape;
  std::vector<size_t> order;
  int64_t inner = 1;  // Each token has so many rows, as an image has one for each pixel.
  int64_t width = 1;
  int64_t head = 0;  // The last axis of the columns, if they have several.
};

struct Track {
  struct Block {
    const Instance* instance = nullptr;
    Reading reading;
  };

  uint32_t node = 0;
  std::vector<Block> blocks;  // By rising pass. They agree in `inner` and `width`.

  int64_t inner() const { return blocks[0].reading.inner; }
  int64_t width() const { return blocks[0].reading.width; }
  DType dtype() const { return *blocks[0].instance->value->dtype(); }
  bool IsWhole() const { return blocks[0].reading.rows == Rows::kWhole; }
  bool HasRowsOf(const Track& other) const { return inner() == other.inner() && IsWhole() == other.IsWhole(); }
  // Null if it has none in that pass.
  const Block* In(uint32_t pass) const;
};

// The first of a token's rows in one block.
struct RowPlace {
  const Track::Block* block = nullptr;
  uint64_t row = 0;
};

// One implementation, ready to be read by token.
struct Side {
  const Graph* graph = nullptr;
  const TokenSide* tokens = nullptr;
  std::vector<Track> tracks;          // In the order of their nodes.
  std::vector<uint32_t> first_track;  // By node, and one more.
  std::vector<bool> varies;           // By node: whether it depends on the data, unlike a mask or a table.

  Side(const Graph& own, const TokenSide& paired, TokenKind kind);
  std::span<const Track> TracksOf(uint32_t node) const {
    return {tracks.data() + first_track[node], tracks.data() + first_track[node + 1]};
  }
  uint32_t IndexOf(const Track& track) const { return static_cast<uint32_t>(&track - tracks.data()); }
  // `token` counts the paired ones, of which a whole track has only the first. Nothing if the track lacks it.
  std::optional<RowPlace> Find(const Track& track, uint32_t token) const;
  // A lazy matrix of the rows of these tokens, all of which the track has. It must not outlive the side.
  TensorPtr View(const Track& track, const std::vector<uint32_t>& rows, const Columns& columns) const;
};

// The elements of the instance, in the order of its matrix. Throws Error.
TensorPtr OpenMatrix(const Track::Block& block);
// The other way round, for a matrix in the place of that one.
TensorPtr AsInstance(const Track::Block& block, const TensorPtr& matrix);

}  // namespace opdiff::port
