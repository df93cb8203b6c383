#include "formats/ascend/graph.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/ascend/graph_readers.h"

namespace opdiff::ascend {

const Attribute* Attributes::Find(std::string_view key) const {
  const auto found = std::find_if(items.begin(), items.end(), [&](const Attribute& item) { return item.key == key; });
  return found == items.end() ? nullptr : &*found;
}

std::string_view Attributes::Text(std::string_view key) const {
  const Attribute* item = Find(key);
  return item != nullptr && !item->is_list && !item->texts.empty() ? item->texts[0] : std::string_view();
}

std::optional<int64_t> Attributes::Integer(std::string_view key) const {
  const Attribute* item = Find(key);
  if (item == nullptr || item->is_list || item->integers.empty()) return std::nullopt;
  return item->integers[0];
}

CompiledModel ReadCompiledModel(const Path& path) {
  const File file(path);
  CompiledModel model = LooksLikeOm(file) ? ReadOm(file) : ReadGraphJson(file, 0, file.size_bytes());
  model.origin = path;
  if (std::all_of(model.graphs.begin(), model.graphs.end(), [](const Graph& graph) { return graph.ops.empty(); })) {
    Fail("{}: holds no graph with operators; give the model's .om file, or what atc --mode=1 writes from it",
         path.native());
  }
  return model;
}

}  // namespace opdiff::ascend
