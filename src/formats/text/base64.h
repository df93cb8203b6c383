#pragma once

#include <memory>
#include <string>

#include "formats/byte_range.h"

namespace opdiff {

// The bytes that a range of padded base64 stands for, decoded as they are read. It throws Error if the length is wrong,
// and a read throws at any other character.
std::shared_ptr<const ByteSource> MakeBase64Source(std::string name, ByteRange text);

}  // namespace opdiff
