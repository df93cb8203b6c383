#pragma once

#include <string>
#include <string_view>

#include "compare/conclusion.h"
#include "parts/part.h"
#include "report/html/html_report.h"

// The structs that a part holds, as bytes: Job, PartHead, RunPage and UnitRecord.
namespace opdiff {

template <typename Struct>
std::string Encode(const Struct& value);

// Nothing unless `bytes` are just one such struct, whose lists take at most `allowance_bytes` of memory.
template <typename Struct>
std::optional<Struct> Decode(std::string_view bytes, uint64_t allowance_bytes);

}  // namespace opdiff
