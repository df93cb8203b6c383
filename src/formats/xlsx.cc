#include "formats/xlsx.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/xlsx_rows.h"

namespace opdiff {
namespace {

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
