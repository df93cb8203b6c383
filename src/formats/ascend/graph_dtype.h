#pragma once

#include <string>
#include <string_view>

namespace opdiff::ascend {

// Our name for a dtype of a graph: DT_FLOAT16 is float16, and DT_FLOAT float32.
std::string PlainDTypeName(std::string_view graph_dtype);

}  // namespace opdiff::ascend
