#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/bytes.h"

// The one place that turns the bytes of a text file into UTF-8. A byte-order mark says if they are UTF-16, which Excel
// and PowerShell write. No other encoding is guessed at.
namespace opdiff {

void AppendUtf8(std::string& out, char32_t character);
bool IsUtf8(std::string_view text);

// Whether it starts as UTF-16 or UTF-32 does, so that it cannot be parsed as it lies.
bool IsWideText(const ByteSource& source);

// Streams a text file without its mark. Throws Error for UTF-32, and for UTF-16 without a mark.
void ReadText(const ByteSource& source, const std::function<void(std::string_view piece)>& take);
// Reads a whole text file as ReadText does. Throws Error past kMaxHeaderBytes.
std::string ReadWholeText(const ByteSource& source);

// The first few kilobytes, in which to look for ASCII keys. Empty unless they open a JSON object.
std::string JsonObjectHead(const ByteSource& source);

}  // namespace opdiff
