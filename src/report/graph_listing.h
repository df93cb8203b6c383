#pragma once

#include <string>

#include "formats/ascend/graph.h"

// What `opdiff show` prints for a compiled model: its operators, their outputs, and the original operators in each.
namespace opdiff {

std::string GraphListing(const ascend::CompiledModel& model);
std::string GraphListingJson(const ascend::CompiledModel& model);

}  // namespace opdiff
