#include "formats/sheets/csv.h"

#include <algorithm>
#include <charconv>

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

std::string_view CsvRows::WithoutGuard(std::string_view cell) {
  return cell.starts_with('\'') && LooksLikeFormula(cell.substr(1)) ? cell.substr(1) : cell;
}

void CsvFile::Write(std::string_view rows) {
  ascii_ = ascii_ && IsAscii(rows);
  file_.Write(rows);
}

void CsvFile::WriteAll(size_t count, WorkerPool& pool, const std::function<void(size_t, size_t, CsvRows&)>& format) {
  const auto make = [&](size_t first, size_t end, CsvRows& rows) {
    rows.Clear();
    format(first, end, rows);
  };
  WriteInPieces<CsvRows>(count, pool, make, [&](const CsvRows& rows) { Write(rows); });
}

OutputFile& CsvFile::Finish() {
  if (!ascii_) file_.Prepend("\xEF\xBB\xBF");
  return file_;
}

}  // namespace opdiff
