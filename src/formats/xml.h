#pragma once

#include <functional>
#include <string_view>

#include "formats/byte_range.h"

namespace opdiff {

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

// Streams a document. Throws Error if it is malformed or has a DOCTYPE, so that no entity is ever expanded.
void ReadXml(const ByteRange& range, const XmlVisitors& visitors);

}  // namespace opdiff
