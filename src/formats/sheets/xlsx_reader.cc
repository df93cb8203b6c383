#include <expat.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <functional>
#include <map>
#include <new>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/byte_range.h"
#include "formats/sheets/table_reader.h"
#include "formats/sheets/xlsx.h"
#include "formats/text/unicode.h"
#include "formats/zip/zip.h"

namespace opdiff {
namespace {

// Names of elements and attributes come without their prefix, since every program chooses its own.
struct XmlElement {
  std::string_view name;
  const char* const* attributes;  // Names and values in turn, then null.

  // Empty if there is none.
  std::string_view Attribute(std::string_view attribute_name) const;
};

// Each may throw. Only `open` is required. A text may arrive in several pieces.
struct XmlVisitors {
  std::function<void(const XmlElement&)> open;
  std::function<void(std::string_view text)> text;
  std::function<void(std::string_view name)> close;
};

std::string_view WithoutPrefix(std::string_view name) { return name.substr(name.find(':') + 1); }

struct Reading {
  XML_Parser parser;
  const ByteSource& source;
  const XmlVisitors& visitors;
  std::exception_ptr failure;
  size_t depth = 0;
  uint64_t silent_bytes = 0;  // Given to expat since it last reported anything.
};

// An exception must not pass through expat, which is C.
template <typename Body>
void Guarded(void* data, const Body& body) {
  Reading& reading = *static_cast<Reading*>(data);
  if (reading.failure) return;
  reading.silent_bytes = 0;
  try {
    body(reading);
  } catch (...) {
    reading.failure = std::current_exception();
    XML_StopParser(reading.parser, XML_FALSE);
  }
}

void OnOpen(void* data, const char* name, const char** attributes) {
  Guarded(data, [&](Reading& reading) {
    if (++reading.depth > kMaxNesting) FailDamaged(reading.source, Format("the XML nests over {} deep", kMaxNesting));
    reading.visitors.open({WithoutPrefix(name), attributes});
  });
}

void OnText(void* data, const char* text, int length) {
  Guarded(data, [&](const Reading& reading) {
    if (reading.visitors.text) reading.visitors.text({text, static_cast<size_t>(length)});
  });
}

void OnClose(void* data, const char* name) {
  Guarded(data, [&](Reading& reading) {
    --reading.depth;
    if (reading.visitors.close) reading.visitors.close(WithoutPrefix(name));
  });
}

void OnDoctype(void* data, const char* /*name*/, const char* /*system*/, const char* /*id*/, int /*has_subset*/) {
  Guarded(data, [](const Reading& reading) { FailDamaged(reading.source, "the XML has a DOCTYPE"); });
}

std::string_view XmlElement::Attribute(std::string_view attribute_name) const {
  for (const char* const* pair = attributes; *pair != nullptr; pair += 2) {
    if (WithoutPrefix(pair[0]) == attribute_name) return pair[1];
  }
  return {};
}

// Streams a document. Throws Error if it is malformed or has a DOCTYPE, so that no entity is ever expanded.
void ReadXml(const ByteRange& range, const XmlVisitors& visitors) {
  constexpr uint64_t kPieceBytes = 256 << 10;
  // expat holds an unfinished tag, and parses it again with each piece.
  constexpr uint64_t kMaxTagBytes = 4 << 20;
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> owner(XML_ParserCreate(nullptr), XML_ParserFree);
  if (owner == nullptr) throw std::bad_alloc();
  XML_Parser parser = owner.get();
  Reading reading{parser, *range.source, visitors};
  XML_SetUserData(parser, &reading);
  XML_SetElementHandler(parser, OnOpen, OnClose);
  XML_SetCharacterDataHandler(parser, OnText);
  XML_SetStartDoctypeDeclHandler(parser, OnDoctype);
  uint64_t done = 0;
  do {
    const std::string piece =
        range.source->ReadString(range.offset_bytes + done, std::min(kPieceBytes, range.size_bytes - done));
    done += piece.size();
    reading.silent_bytes += piece.size();
    if (reading.silent_bytes > kMaxTagBytes)
      FailDamaged(*range.source, Format("an XML tag does not end by byte {}", done));
    const XML_Status status =
        XML_Parse(parser, piece.data(), static_cast<int>(piece.size()), done == range.size_bytes ? 1 : 0);
    if (reading.failure) std::rethrow_exception(reading.failure);
    if (status != XML_STATUS_OK) {
      FailDamaged(*range.source, Format("invalid XML at byte {}: {}", XML_GetCurrentByteIndex(parser),
                                        XML_ErrorString(XML_GetErrorCode(parser))));
    }
  } while (done < range.size_bytes);
}

constexpr size_t kMaxColumns = 16384;
// A cell holds 32,767 characters, each of which may be escaped in seven.
constexpr size_t kMaxCellBytes = 256 << 10;

// Gathers the text of a cell or of a shared string. Rich text has several runs; phonetic hints are not part of it.
class TextGatherer {
 public:
  void Open(std::string_view name) {
    if (name == "rPh") in_hint_ = true;
    gathering_ = !in_hint_ && (name == "t" || name == "v");
  }
  void Add(std::string_view text) {
    if (gathering_) text_ += text;
  }
  size_t size_bytes() const { return text_.size(); }
  void Close(std::string_view name) {
    if (name == "rPh") in_hint_ = false;
    gathering_ = false;
  }

  void MoveTo(std::string& out) {
    out.clear();
    std::string_view rest = text_;
    for (size_t at = 0; (at = rest.find("_x")) != std::string_view::npos;) {
      const bool escapes = StartsWithXlsxEscape(rest.substr(at));
      out += rest.substr(0, escapes ? at : at + 2);
      if (escapes) {
        uint16_t character = 0;
        std::from_chars(&rest[at + 2], &rest[at + 6], character, 16);
        AppendUtf8(out, character);
      }
      rest.remove_prefix(at + (escapes ? 7 : 2));
    }
    out += rest;
    text_.clear();
  }

 private:
  std::string text_;
  bool gathering_ = false;
  bool in_hint_ = false;
};

// Calls `open` and `close` around elements, while `text` gathers what lies within them.
void ReadWithText(const ByteRange& part, TextGatherer& text, const std::function<void(const XmlElement&)>& open,
                  const std::function<void(std::string_view)>& close) {
  ReadXml(part, {.open =
                     [&](const XmlElement& element) {
                       text.Open(element.name);
                       if (open) open(element);
                     },
                 .text =
                     [&](std::string_view piece) {
                       text.Add(piece);
                       if (text.size_bytes() > kMaxCellBytes)
                         FailDamaged(*part.source, "a text is longer than a cell can be");
                     },
                 .close =
                     [&](std::string_view name) {
                       text.Close(name);
                       close(name);
                     }});
}

class Workbook {
 public:
  explicit Workbook(const Path& path)
      : zip_(std::make_shared<File>(path)), allowance_bytes_(kMaxWorkbookBytes.Of(zip_.source().size_bytes())) {
    Path book = "xl/workbook.xml";
    for (const auto& [id, link] : LinksOf("")) {
      if (link.type.ends_with("/officeDocument")) book = link.part;
    }
    std::map<std::string, Link> links = LinksOf(book);
    ReadXml(Open(book), {.open = [&](const XmlElement& element) {
              if (element.name == "sheet") sheets_.push_back(links[std::string(element.Attribute("id"))].part);
            }});
    for (const auto& [id, link] : links) {
      if (link.type.ends_with("/sharedStrings")) ReadSharedTexts(link.part);
    }
  }

  void ReadSheets(const RowVisitor& visit) {
    for (size_t sheet = 0; sheet < sheets_.size(); ++sheet) ReadSheet(sheet, visit);
  }

 private:
  struct Link {
    std::string type;
    Path part;
  };

  [[noreturn]] void FailTooLarge() const {
    Fail("{}: unpacks to far more than any table of its size does; save it as CSV", zip_.source().name());
  }

  void Spend(uint64_t size_bytes) {
    if (size_bytes > allowance_bytes_) FailTooLarge();
    allowance_bytes_ -= size_bytes;
  }

  ByteRange Open(const Path& part) {
    const ZipMember* member = zip_.Find(part.native());
    if (member == nullptr) {
      Fail("{}: lacks the part '{}' of a workbook; save it again as XLSX", zip_.source().name(), part.native());
    }
    Spend(member->size_bytes);
    return zip_.Open(*member);
  }

  // Returns the parts that `part` links to, keyed by their ids.
  std::map<std::string, Link> LinksOf(const Path& part) {
    std::map<std::string, Link> links;
    const Path folder = part.parent_path();
    ReadXml(Open(folder / "_rels" / (part.filename().native() + ".rels")), {.open = [&](const XmlElement& element) {
              links[std::string(element.Attribute("Id"))] = {
                  std::string(element.Attribute("Type")),
                  (folder / element.Attribute("Target")).lexically_normal().relative_path()};
            }});
    return links;
  }

  void ReadSharedTexts(const Path& part) {
    TextGatherer text;
    ReadWithText(Open(part), text, nullptr, [&](std::string_view name) {
      if (name == "si") text.MoveTo(shared_.emplace_back());
      // They differ from each other, so each takes a byte of the file at the least.
      if (shared_.size() > zip_.source().size_bytes()) FailTooLarge();
    });
  }

  // Columns count from 0. A cell without an address such as "AB12" follows the one before it.
  size_t ColumnOf(std::string_view address, size_t next) const {
    size_t number = 0;
    for (size_t at = 0; at < address.size() && address[at] >= 'A' && number <= kMaxColumns; ++at) {
      number = number * 26 + static_cast<size_t>(address[at] - 'A' + 1);
    }
    const size_t column = number == 0 ? next : number - 1;
    if (column >= kMaxColumns) FailDamaged(zip_.source(), Format("a cell lies beyond column {}", kMaxColumns));
    return column;
  }

  void Resolve(std::string_view type, uint64_t row_number, std::string& cell) const {
    if (cell.empty()) return;
    if (type == "b") cell = cell == "0" ? "FALSE" : "TRUE";
    if (type != "s") return;
    const auto index = static_cast<size_t>(ParseCount(cell).value_or(INT64_MAX));
    if (index >= shared_.size()) {
      FailDamaged(zip_.source(), Format("row {} refers to a text that the workbook lacks", row_number));
    }
    cell = shared_[index];
  }

  void ReadSheet(size_t sheet, const RowVisitor& visit) {
    TextGatherer text;
    std::vector<std::string> cells;
    std::string type;
    std::string cell;
    size_t width = 0;  // This row has so many cells up to its last text.
    size_t next_column = 0;
    uint64_t number = 0;
    const auto open = [&](const XmlElement& element) {
      if (element.name == "c") {
        next_column = ColumnOf(element.Attribute("r"), next_column) + 1;
        type = element.Attribute("t");
      } else if (element.name == "row") {
        const std::optional<int64_t> given = ParseCount(element.Attribute("r"));
        number = given ? static_cast<uint64_t>(*given) : number + 1;
        next_column = 0;
        for (; width > 0; --width) cells[width - 1].clear();
      }
    };
    ReadWithText(Open(sheets_[sheet]), text, open, [&](std::string_view name) {
      if (name == "c" && next_column > 0) {
        text.MoveTo(cell);
        Resolve(type, number, cell);
        if (cell.empty()) return;
        Spend(std::max(width, next_column) - width);  // An address can stand for thousands of empty cells.
        width = std::max(width, next_column);
        cells.resize(std::max(cells.size(), width));
        cells[next_column - 1].swap(cell);
      } else if (name == "row" && width > 0) {
        visit({std::span(cells).first(width), sheet, number});
      }
    });
  }

  ZipArchive zip_;
  uint64_t allowance_bytes_;
  std::vector<Path> sheets_;
  std::vector<std::string> shared_;
};

}  // namespace

void ReadXlsx(const Path& path, const RowVisitor& visit) { Workbook(path).ReadSheets(visit); }

}  // namespace opdiff
