#include "formats/ascend/graph_dtype.h"

#include "base/text.h"

namespace opdiff::ascend {

std::string PlainDTypeName(std::string_view graph_dtype) {
  const std::string name = Lowercase(graph_dtype.substr(graph_dtype.starts_with("DT_") ? 3 : 0));
  if (name == "float") return "float32";
  if (name == "double") return "float64";
  if (name == "bf16") return "bfloat16";
  return name.empty() ? "undefined" : name;
}

}  // namespace opdiff::ascend
