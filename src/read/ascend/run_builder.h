#pragma once

#include <memory>
#include <string>
#include <vector>

#include "read/ascend/dump_set.h"
#include "read/ascend/view.h"
#include "run/run.h"

namespace opdiff::ascend {

// Fills a Run with views of dumps.
class RunBuilder {
 public:
  // Only a graph's run has originals and tensor names.
  explicit RunBuilder(std::shared_ptr<const DumpSet> dumps, bool of_graph = false);

  struct Details {
    Role role = Role::kOutput;
    int64_t index = 0;
    std::string_view file;   // Empty if there is nothing to open.
    std::string_view dtype;  // Counts only where the view has no tensor to say it.
    std::string tensor_name;
    uint32_t producer = kNoIndex;
  };

  // A value of the next operator. Returns its id. The view's shape must be valid, even if it has a problem.
  uint32_t AddValue(View view, const Details& details);
  void AddOperator(std::string_view name, std::string_view type, const std::vector<std::string>& originals);

  const View& ViewOf(uint32_t id) const { return views_[id]; }
  Run Finish() &&;

 private:
  std::shared_ptr<const DumpSet> dumps_;
  bool of_graph_;
  Run run_;
  std::vector<Value> values_;
  std::vector<View> views_;
};

}  // namespace opdiff::ascend
