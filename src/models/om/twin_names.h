#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/ascend/graph.h"

namespace opdiff {

// Dump files spell `a.b` and `a/b` alike. Of such twins, all but the first get a mark before their name, in the graph
// and in the names of their files, so that each pairs with its own dump.
class TwinNames {
 public:
  TwinNames() = default;
  explicit TwinNames(std::vector<std::string> names);

  bool empty() const { return marked_.empty(); }

  const std::string& Marked(const std::string& name) const;
  ascend::CompiledModel Marked(ascend::CompiledModel model) const;
  // Renames the dumps in a folder whose headers say that they are a twin's.
  void MarkDumps(const Path& folder) const;

  // Of a name, as a view into it, and of a text that may hold several.
  static std::string_view Unmarked(std::string_view name);
  static std::string UnmarkedText(std::string text);

 private:
  void Mark(ascend::Attributes& attributes) const;

  std::map<std::string, std::string> marked_;
};

}  // namespace opdiff
