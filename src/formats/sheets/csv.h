#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_file.h"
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

class CsvRows final : public CellRows {
 public:
  // It is quoted where needed, and gets a leading apostrophe if a spreadsheet would run it as a formula.
  void Text(std::string_view text) override;
  void Plain(std::string_view text) override { Cell() += text; }
  void Number(double value) override;
  void Integer(int64_t value) override;
  // Starts a cell, for the caller to append plain text to.
  std::string& Cell() {
    if (in_row_) bytes_ += ',';
    in_row_ = true;
    return bytes_;
  }
  void EndRow() override {
    bytes_ += '\n';
    in_row_ = false;
  }

  std::string_view bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

  // The token for Recurring: what Text would write.
  static std::string Encode(std::string_view text);
  // A cell that was read back, less the apostrophe that Text gave it.
  static std::string_view WithoutGuard(std::string_view cell);

 private:
  std::string bytes_;
  bool in_row_ = false;
};

// A CSV file in UTF-8. It gets a BOM only if it holds non-ASCII text, which Excel would otherwise garble.
class CsvFile {
 public:
  explicit CsvFile(Path path) : file_(std::move(path)) {}

  const Path& path() const { return file_.path(); }

  void Write(const CsvRows& rows) { Write(rows.bytes()); }
  // Whole rows, of cells from CsvRows::Encode.
  void Write(std::string_view rows);
  // Writes the rows of items [0, count) in order. `format` adds those of items [first, end), on any thread.
  void WriteAll(size_t count, WorkerPool& pool, const std::function<void(size_t first, size_t end, CsvRows&)>& format);
  // Without this, no file is left.
  void Commit() { Finish().Commit(); }
  // Returns the finished file, so that the caller can commit several together.
  OutputFile& Finish();

 private:
  OutputFile file_;
  bool ascii_ = true;
};

}  // namespace opdiff
