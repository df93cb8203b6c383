#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/worker_pool.h"

namespace opdiff {

enum class Fill : uint8_t { kNone, kRed, kYellow };

// Rows of a table in the making, in any file format. No cell costs an allocation.
class CellRows {
 public:
  virtual ~CellRows() = default;

  // Any text. A spreadsheet will not run it as a formula.
  virtual void Text(std::string_view text) = 0;
  // Our own words, which need no quoting or escaping in any format.
  virtual void Plain(std::string_view text) = 0;
  // Writes the digits that Python's repr gives.
  virtual void Number(double value) = 0;
  virtual void Integer(int64_t value) = 0;
  // A long text that recurs. `token` is what the format made of it, once.
  virtual void Recurring(std::string_view token) { Plain(token); }
  // Colours the cells up to the end of the row, where the format has colours.
  virtual void Paint(Fill /*fill*/) {}
  virtual void EndRow() = 0;

 protected:
  CellRows() = default;
  CellRows(const CellRows&) = default;
  CellRows& operator=(const CellRows&) = default;
};

// Turns items [0, count) into pieces on all threads, and hands the pieces to `write` in order, holding only a few.
// `make(first, end, piece)` replaces the content of a used piece. Pieces may be empty.
template <typename Piece, typename Make, typename Write>
void WriteInPieces(size_t count, WorkerPool& pool, const Make& make, const Write& write) {
  constexpr size_t kItemsInPiece = 128;
  const size_t pieces = 8 * std::min<size_t>(pool.threads(), 16);
  std::vector<Piece> filling(pieces);
  std::vector<Piece> full(pieces);
  const auto write_full = [&] {
    for (const Piece& piece : full) write(piece);
  };
  // One thread writes a round's pieces while the others make the next.
  for (size_t start = 0; start < count; start += pieces * kItemsInPiece) {
    pool.ForEach(pieces + 1, [&](size_t task) {
      if (task == 0) return write_full();
      const size_t first = std::min(count, start + (task - 1) * kItemsInPiece);
      // A local, since neighbours in the vector share cache lines.
      Piece piece = std::move(filling[task - 1]);
      make(first, std::min(count, first + kItemsInPiece), piece);
      filling[task - 1] = std::move(piece);
    });
    filling.swap(full);
  }
  write_full();
}

}  // namespace opdiff
