// What `opdiff show` prints, in pieces, since the values of a tensor may not fit in memory.

#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "formats/ascend/graph.h"
#include "read/source.h"

namespace opdiff {

using TextSink = std::function<void(std::string_view)>;

// A line for each tensor, with its first values if it is given.
std::string ListingLine(const ListedTensor& listed, size_t key_width, const Tensor* values);

// One JSON object, with every value if the tensor is given.
void WriteListingJson(const ListedTensor& listed, const RunId& run, const Tensor* values, const TextSink& sink);

// What `opdiff show` prints for a compiled model: its operators, their outputs, and the original operators in each.

std::string GraphListing(const ascend::CompiledModel& model);
std::string GraphListingJson(const ascend::CompiledModel& model);

}  // namespace opdiff
