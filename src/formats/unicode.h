#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace opdiff {

void AppendUtf8(std::string& out, char32_t character);

// Streams a text file without its byte-order mark. UTF-16, which Excel and PowerShell write, arrives as UTF-8.
void ReadText(const ByteSource& source, const std::function<void(std::string_view piece)>& take);

}  // namespace opdiff
