#pragma once

#include "base/metadata.h"
#include "formats/text/json.h"

namespace opdiff {

// Adds the values of a JSON object, each under `prefix` and its path. Those with very long paths or texts are left out.
std::optional<JsonFault> ReadMetadata(const ByteSource& json, Metadata& metadata, std::string_view prefix = "");

}  // namespace opdiff
