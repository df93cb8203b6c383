#include "formats/csv.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/text.h"

namespace opdiff {
namespace {

bool LooksLikeFormula(std::string_view text) {
  if (text.empty() || !Contains("=+-@\t\r", text.substr(0, 1))) return false;
  double number = 0;
  return std::from_chars(text.begin(), text.end(), number).ptr != text.end();
}

bool IsAscii(std::string_view bytes) {
  uint64_t all = 0;
  size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) all |= LoadUnaligned<uint64_t>(bytes.data() + at);
  for (; at < bytes.size(); ++at) all |= static_cast<uint8_t>(bytes[at]);
  return (all & 0x8080808080808080U) == 0;
}

void AppendText(std::string& out, std::string_view text) {
  const bool quoted =
      std::any_of(text.begin(), text.end(), [](char c) { return c == ',' || c == '"' || c == '\n' || c == '\r'; });
  if (quoted) out += '"';
  if (LooksLikeFormula(text)) out += '\'';
  for (size_t quote = 0; quoted && (quote = text.find('"')) != std::string_view::npos; text.remove_prefix(quote + 1)) {
    out.append(text.substr(0, quote + 1)) += '"';
  }
  out += text;
  if (quoted) out += '"';
}

}  // namespace

void CsvRows::Text(std::string_view text) { AppendText(Cell(), text); }
void CsvRows::Number(double value) { AppendFloat(Cell(), value); }
void CsvRows::Integer(int64_t value) { AppendInteger(Cell(), value); }

std::string CsvRows::Encode(std::string_view text) {
  std::string cell;
  AppendText(cell, text);
  return cell;
}

void CsvFile::Write(const CsvRows& rows) {
  ascii_ = ascii_ && IsAscii(rows.bytes());
  file_.Write(rows.bytes());
}

void CsvFile::WriteAll(size_t count, WorkerPool& pool, const std::function<void(size_t, size_t, CsvRows&)>& format) {
  constexpr size_t kItemsInPiece = 128;
  const size_t pieces = 8 * std::min<size_t>(pool.threads(), 16);
  std::vector<CsvRows> filling(pieces);
  std::vector<CsvRows> full(pieces);
  const auto write_full = [&] {
    for (const CsvRows& rows : full) Write(rows);
  };
  // One thread writes a round's text while the others format the next.
  for (size_t start = 0; start < count; start += pieces * kItemsInPiece) {
    pool.ForEach(pieces + 1, [&](size_t task) {
      if (task == 0) return write_full();
      const size_t first = std::min(count, start + (task - 1) * kItemsInPiece);
      // A local, since neighbours in the vector share cache lines.
      CsvRows rows = std::move(filling[task - 1]);
      rows.Clear();
      format(first, std::min(count, first + kItemsInPiece), rows);
      filling[task - 1] = std::move(rows);
    });
    filling.swap(full);
  }
  write_full();
}

void CsvFile::Commit() {
  if (!ascii_) file_.Prepend("\xEF\xBB\xBF");
  file_.Commit();
}

}  // namespace opdiff
