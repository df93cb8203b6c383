#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/output_file.h"
#include "base/worker_pool.h"

namespace opdiff {

// Rows of CSV text in the making. No cell costs an allocation.
class CsvRows {
 public:
  // Any text. It is quoted where needed, and gets a leading apostrophe if a spreadsheet would run it as a formula.
  void Text(std::string_view text);
  // Text that is known to need neither: our own words, or what Encode returned.
  void Plain(std::string_view text) { Cell() += text; }
  // As Python's repr.
  void Number(double value);
  void Integer(int64_t value);
  // Starts a cell, for the caller to append plain text to.
  std::string& Cell() {
    if (in_row_) bytes_ += ',';
    in_row_ = true;
    return bytes_;
  }
  void EndRow() {
    bytes_ += '\n';
    in_row_ = false;
  }

  std::string_view bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

  // What Text would write, for a long cell that recurs.
  static std::string Encode(std::string_view text);

 private:
  std::string bytes_;
  bool in_row_ = false;
};

// A CSV file in UTF-8. It gets a BOM only if it holds non-ASCII text, which Excel would otherwise garble.
class CsvFile {
 public:
  explicit CsvFile(Path path) : file_(std::move(path)) {}

  const Path& path() const { return file_.path(); }

  void Write(const CsvRows& rows);
  // Writes the rows of items [0, count) in order. `format` adds those of items [first, end), on any thread.
  void WriteAll(size_t count, WorkerPool& pool, const std::function<void(size_t first, size_t end, CsvRows&)>& format);
  // Without this, no file is left.
  void Commit();

 private:
  OutputFile file_;
  bool ascii_ = true;
};

}  // namespace opdiff
