#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace opdiff {

// Cuts an indented JSON object whose last member, `key`, is a large object of objects, so that threads can parse it.
// Each piece is a document with a share of that member, and the first also has the members before it. They borrow
// `source`. There are none if it is small, or not indented.
//
// The cuts are guessed from the indentation. They were right if each piece is valid JSON, `key` ends the first, and
// the others have nothing else.
std::vector<std::unique_ptr<ByteSource>> CutJson(const ByteSource& source, std::string_view key);

}  // namespace opdiff
