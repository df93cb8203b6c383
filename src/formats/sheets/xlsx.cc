#include "formats/sheets/xlsx.h"

#include <cctype>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// Rows of a worksheet's XML. Rows and cells carry no address, which the format allows: that saves a third of the
// bytes, and a piece need not know where it will stand.
class XlsxRows final : public CellRows {
 public:
  // It is cut to the 32,767 characters that a cell holds.
  void Text(std::string_view text) override;
  void Plain(std::string_view text) override;
  // What is not finite becomes text, since a number cell cannot hold it.
  void Number(double value) override;
  void Integer(int64_t value) override;
  // `token` comes from XlsxFile::Share.
  void Recurring(std::string_view token) override;
  void Paint(Fill fill) override;
  void EndRow() override;
  // Gives the rest of the row the look of a header.
  void Emphasize();

  std::string_view bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

 private:
  std::string& OpenCell();

  std::string bytes_;
  std::string_view cell_start_ = "<c";
  bool in_row_ = false;
};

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

// Appends any bytes as XML text. What is not UTF-8 becomes U+FFFD.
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

// Appends the <t> element of a cell's text.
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

// The styles.xml that the rows refer to.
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

constexpr std::string_view kSchemas = "http://schemas.openxmlformats.org";

// A whole XML file, whose root element belongs to a schema below kSchemas.
std::string Document(std::string_view root, std::string_view schema, std::string_view content) {
  return Format(R"(<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<{0} xmlns="{1}/{2}">{3}</{0}>)",
                root, kSchemas, schema, content);
}

std::string Relationships(std::string_view content) {
  return Document("Relationships", "package/2006/relationships", content);
}

std::string Relationship(size_t id, std::string_view type, std::string_view target) {
  return Format(R"(<Relationship Id="rId{}" Type="{}/officeDocument/2006/relationships/{}" Target="{}"/>)", id,
                kSchemas, type, target);
}

std::string ContentType(std::string_view part, std::string_view type) {
  return Format(R"(<Override PartName="/xl/{}" )"
                R"(ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{}+xml"/>)",
                part, type);
}

std::string SheetPart(size_t number) { return Format("worksheets/sheet{}.xml", number); }

// "A" for 1, "AA" for 27.
std::string ColumnLetters(size_t number) {
  std::string letters;
  for (; number > 0; number = (number - 1) / 26) letters.insert(0, 1, static_cast<char>('A' + (number - 1) % 26));
  return letters;
}

std::string SheetStart(std::span<const Column> columns, std::string_view range) {
  constexpr size_t kFilterButtonWidth = 5;
  std::string xml = Format(R"(<worksheet xmlns="{}/spreadsheetml/2006/main"><dimension ref="{}"/>)", kSchemas, range);
  xml += R"(<sheetViews><sheetView workbookViewId="0">)"
         R"(<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols>)";
  XlsxRows header;
  header.Emphasize();
  for (size_t i = 0; i < columns.size(); ++i) {
    const size_t width = std::max(columns[i].width, columns[i].title.size() + kFilterButtonWidth);
    xml += Format(R"(<col min="{0}" max="{0}" width="{1}" customWidth="1"/>)", i + 1, std::min<size_t>(width, 100));
    header.Text(columns[i].title);
  }
  header.EndRow();
  return xml.append("</cols><sheetData>").append(header.bytes());
}

struct SheetPiece {
  XlsxRows rows;
  DeflatedPiece deflated;
};

}  // namespace

bool StartsWithXlsxEscape(std::string_view text) {
  return text.size() >= 7 && text.starts_with("_x") && text[6] == '_' &&
         std::all_of(&text[2], &text[6], [](unsigned char c) { return std::isxdigit(c) != 0; });
}

std::string XlsxFile::Share(std::string_view text) {
  AppendXlsxText(shared_texts_ += "<si>", text);
  shared_texts_ += "</si>";
  return std::to_string(shared_count_++);
}

std::string XlsxFile::UniqueName(std::string_view wish) const {
  constexpr size_t kMaxCharacters = 31;
  for (size_t attempt = 1;; ++attempt) {
    const std::string suffix = attempt == 1 ? "" : Format(" ({})", attempt);
    std::string name;
    for (size_t at = 0; at < wish.size();) {
      const std::string_view character = wish.substr(at, Utf8Length(wish.substr(at)));
      if (name.size() + std::max<size_t>(1, character.size()) + suffix.size() > kMaxCharacters) break;
      name += Contains(R"([]:*?/\'")", character) ? "_" : character;
      at += std::max<size_t>(1, character.size());
    }
    name += suffix;
    const auto same = [&](const std::string& other) { return Lowercase(other) == Lowercase(name); };
    if (!name.empty() && std::none_of(sheet_names_.begin(), sheet_names_.end(), same)) return name;
  }
}

void XlsxFile::Write(const Sheet& sheet, WorkerPool& pool) {
  const std::string last_column = ColumnLetters(sheet.columns.size());
  const std::string range = Format("A1:{}{}", last_column, sheet.row_count + 1);
  const std::string name = UniqueName(sheet.name);
  // Spreadsheet programs expect a filter's range under this name too.
  filter_ranges_ +=
      Format(R"(<definedName name="_xlnm._FilterDatabase" localSheetId="{}" hidden="1">')", sheet_names_.size());
  AppendXmlText(filter_ranges_, name);
  filter_ranges_ += Format("'!$A$1:${}${}</definedName>", last_column, sheet.row_count + 1);
  sheet_names_.push_back(name);

  zip_.BeginMember("xl/" + SheetPart(sheet_names_.size()));
  zip_.Append(SheetStart(sheet.columns, range));
  const auto make = [&](size_t first, size_t end, SheetPiece& piece) {
    piece.rows.Clear();
    sheet.format(first, end, piece.rows);
    piece.deflated.Assign(piece.rows.bytes());
  };
  WriteInPieces<SheetPiece>(sheet.item_count, pool, make,
                            [&](const SheetPiece& piece) { zip_.Append(piece.deflated); });
  zip_.Append(Format(R"(</sheetData><autoFilter ref="{0}"/>)"
                     R"(<ignoredErrors><ignoredError sqref="{0}" numberStoredAsText="1"/></ignoredErrors></worksheet>)",
                     range));
  zip_.EndMember();
}

void XlsxFile::Commit() {
  constexpr std::string_view kMain = "spreadsheetml/2006/main";
  std::string types =
      R"(<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>)"
      R"(<Default Extension="xml" ContentType="application/xml"/>)" +
      ContentType("workbook.xml", "sheet.main");
  std::string links;
  size_t link_count = 0;
  const auto declare = [&](std::string_view part, std::string_view type) {
    types += ContentType(part, type);
    links += Relationship(++link_count, type, part);
  };
  std::string book = "<bookViews><workbookView/></bookViews><sheets>";
  for (const std::string& name : sheet_names_) {
    declare(SheetPart(link_count + 1), "worksheet");
    AppendXmlText(book += R"(<sheet name=")", name);
    book += Format(R"(" sheetId="{0}" xmlns:r="{1}/officeDocument/2006/relationships" r:id="rId{0}"/>)", link_count,
                   kSchemas);
  }
  book += Format("</sheets><definedNames>{}</definedNames>", filter_ranges_);
  declare("styles.xml", "styles");
  declare("sharedStrings.xml", "sharedStrings");

  zip_.AddMember("xl/styles.xml", XlsxStyles());
  zip_.AddMember("xl/sharedStrings.xml", Document("sst", kMain, shared_texts_));
  zip_.AddMember("xl/workbook.xml", Document("workbook", kMain, book));
  zip_.AddMember("xl/_rels/workbook.xml.rels", Relationships(links));
  zip_.AddMember("_rels/.rels", Relationships(Relationship(1, "officeDocument", "xl/workbook.xml")));
  zip_.AddMember("[Content_Types].xml", Document("Types", "package/2006/content-types", types));
  zip_.Commit();
}

}  // namespace opdiff
