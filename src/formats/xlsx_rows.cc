#include "formats/xlsx_rows.h"

#include <cctype>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// Excel counts UTF-16 units, and calls the whole workbook damaged if a cell has more.
constexpr size_t kMaxCellUnits = 32767;
constexpr std::string_view kEllipsis = "...";

// How many bytes of `text` a cell shows.
size_t FittingBytes(std::string_view text) {
  if (text.size() <= kMaxCellUnits) return text.size();
  size_t before_ellipsis = 0;
  for (size_t at = 0, units = 0; at < text.size();) {
    const size_t length = std::max<size_t>(1, Utf8Length(text.substr(at)));
    at += length;
    units += length == 4 ? 2 : 1;
    if (units > kMaxCellUnits) return before_ellipsis;
    if (units + kEllipsis.size() <= kMaxCellUnits) before_ellipsis = at;
  }
  return text.size();
}

// Appends the character that starts `text`, and returns its length.
size_t AppendUnusual(std::string& out, std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first >= 0x80) {
    const std::string_view character = text.substr(0, Utf8Length(text));
    const bool allowed = !character.empty() && character != "\xEF\xBF\xBE" && character != "\xEF\xBF\xBF";
    out += allowed ? character : "\xEF\xBF\xBD";
    return std::max<size_t>(1, character.size());
  }
  if (Contains("&<>\t\n\r", text.substr(0, 1))) {
    AppendInteger(out += "&#", first);
    out += ';';
  } else {
    out += Format("_x{:04X}_", first);
  }
  return 1;
}

}  // namespace

bool StartsWithXlsxEscape(std::string_view text) {
  return text.size() >= 7 && text.starts_with("_x") && text[6] == '_' &&
         std::all_of(&text[2], &text[6], [](unsigned char c) { return std::isxdigit(c) != 0; });
}

void AppendXmlText(std::string& out, std::string_view text) {
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const auto c = static_cast<uint8_t>(text[at]);
    const bool usual = c >= ' ' && c < 0x80 && c != '&' && c != '<' && c != '>';
    if (usual && (c != '_' || !StartsWithXlsxEscape(text.substr(at)))) {
      ++at;
      continue;
    }
    out += text.substr(copied, at - copied);
    copied = at += AppendUnusual(out, text.substr(at));
  }
  out += text.substr(copied);
}

void AppendXlsxText(std::string& out, std::string_view text) {
  const auto is_space = [](char c) { return static_cast<uint8_t>(c) <= ' '; };
  out += !text.empty() && (is_space(text.front()) || is_space(text.back())) ? R"(<t xml:space="preserve">)" : "<t>";
  const size_t fitting = FittingBytes(text);
  AppendXmlText(out, text.substr(0, fitting));
  if (fitting < text.size()) out += kEllipsis;
  out += "</t>";
}

std::string& XlsxRows::OpenCell() {
  if (!in_row_) bytes_ += "<row>";
  in_row_ = true;
  return bytes_ += cell_start_;
}

void XlsxRows::Text(std::string_view text) {
  if (text.empty()) {
    OpenCell() += "/>";
    return;
  }
  AppendXlsxText(OpenCell() += R"( t="inlineStr"><is>)", text);
  bytes_ += "</is></c>";
}

void XlsxRows::Plain(std::string_view text) {
  if (text.empty() || text.front() == ' ') return Text(text);
  OpenCell().append(R"( t="inlineStr"><is><t>)").append(text).append("</t></is></c>");
}

void XlsxRows::Number(double value) {
  if (!std::isfinite(value)) return Plain(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
  AppendFloat(OpenCell() += "><v>", value);
  bytes_ += "</v></c>";
}

void XlsxRows::Integer(int64_t value) {
  // A spreadsheet holds doubles, and would show two different seeds or addresses as the same.
  constexpr int64_t kMaxExact = int64_t{1} << 53;
  if (value > kMaxExact || value < -kMaxExact) return Plain(std::to_string(value));
  AppendInteger(OpenCell() += "><v>", value);
  bytes_ += "</v></c>";
}

void XlsxRows::Recurring(std::string_view token) { OpenCell().append(R"( t="s"><v>)").append(token) += "</v></c>"; }

void XlsxRows::Paint(Fill fill) {
  constexpr std::string_view kStarts[] = {"<c", R"(<c s="1")", R"(<c s="2")"};
  cell_start_ = kStarts[static_cast<size_t>(fill)];
}

void XlsxRows::Emphasize() { cell_start_ = R"(<c s="3")"; }

void XlsxRows::EndRow() {
  bytes_ += in_row_ ? "</row>" : "<row/>";
  in_row_ = false;
  Paint(Fill::kNone);
}

// Excel reserves the first two fills.
std::string_view XlsxStyles() {
  return R"(<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">
<fonts count="2">
<font><sz val="11"/><name val="Calibri"/><family val="2"/></font>
<font><b/><sz val="11"/><name val="Calibri"/><family val="2"/></font>
</fonts>
<fills count="5">
<fill><patternFill patternType="none"/></fill>
<fill><patternFill patternType="gray125"/></fill>
<fill><patternFill patternType="solid"><fgColor rgb="FFFF0000"/></patternFill></fill>
<fill><patternFill patternType="solid"><fgColor rgb="FFFFFF00"/></patternFill></fill>
<fill><patternFill patternType="solid"><fgColor rgb="FFE7E6E6"/></patternFill></fill>
</fills>
<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="4">
<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>
<xf numFmtId="0" fontId="0" fillId="2" borderId="0" xfId="0" applyFill="1"/>
<xf numFmtId="0" fontId="0" fillId="3" borderId="0" xfId="0" applyFill="1"/>
<xf numFmtId="0" fontId="1" fillId="4" borderId="0" xfId="0" applyFont="1" applyFill="1"/>
</cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
</styleSheet>)";
}

}  // namespace opdiff
