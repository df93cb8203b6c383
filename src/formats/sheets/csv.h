#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/output_file.h"
#include "formats/sheets/cell_rows.h"

namespace opdiff {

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
