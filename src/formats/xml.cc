#include "formats/xml.h"

#include <expat.h>

#include <algorithm>
#include <exception>
#include <new>

#include "base/format.h"
#include "base/limits.h"

namespace opdiff {
namespace {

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

}  // namespace

std::string_view XmlElement::Attribute(std::string_view attribute_name) const {
  for (const char* const* pair = attributes; *pair != nullptr; pair += 2) {
    if (WithoutPrefix(pair[0]) == attribute_name) return pair[1];
  }
  return {};
}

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

}  // namespace opdiff
