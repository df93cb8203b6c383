#pragma once

#include <string>
#include <string_view>

#include "compare/record.h"
#include "parts/part.h"
#include "report/html/html_report.h"

// The structs that a part holds, as bytes: Job, PartHead, RunPage and UnitRecord.
namespace opdiff {

template <typename Struct>
std::string Encode(const Struct& value);

// Nothing unless `bytes` are just one such struct.
template <typename Struct>
std::optional<Struct> Decode(std::string_view bytes);

}  // namespace opdiff
