// One side's operators before they become a Run: what each has in its dump, and what that stands for.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "read/ascend/dump_set.h"
#include "read/ascend/rules.h"
#include "read/ascend/view.h"
#include "run/run.h"

namespace opdiff::ascend {

struct DraftValue {
  Role role = Role::kOutput;
  int64_t index = 0;           // Among the inputs and parameters, or among the outputs.
  const Item* item = nullptr;  // Null if it was not dumped.
  std::string_view graph_dtype;
  Origin origin;
  uint32_t producer = kNoIndex;  // Of Draft::ops. An eager call's output has one too: the kernel that wrote it.
  int64_t producer_output = 0;
  std::string doubt;  // What it means if the golden's size is another.

  ViewHints Hints() const { return {ParseLayout(origin.layout), origin.shape}; }
};

struct DraftOp {
  std::string name;
  std::string type;
  std::vector<std::string> originals;
  const Record* record = nullptr;
  uint32_t rule = kNoIndex;        // Of Rules::ops.
  std::vector<DraftValue> values;  // Inputs, parameters, outputs.
};

struct Draft {
  std::vector<DraftOp> ops;  // Producers first.
  bool compiled = false;
  bool of_graph = false;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
};

// By the rules' operator: its dump, or null.
std::vector<const Record*> RecordsOf(const Rules& rules, const DumpSet& dumps);

struct DraftOptions {
  // Otherwise what a dump lacks is taken from its readers' inputs, and quantized tensors have no origin.
  bool literal = false;
  bool gear_selectors = false;  // Otherwise they are left out, as the gear that was chosen shows in every shape.
};

// Throws Error if the graph has none of the dumped operators.
Draft DraftFromRules(const Rules& rules, const DumpSet& dumps, DraftOptions options);

// In the order of time. Edges come from equal addresses, and lead from an eager call's kernels to the call.
Draft DraftFromDumps(const DumpSet& dumps);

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

// Says how a drafted value is read, and may change its details. It is called for each value in order.
using Viewer = std::function<View(const DraftValue& value, RunBuilder::Details& details)>;

// How a value is read if no partner says more.
View OwnView(const DraftValue& value, const CustomConverters& converters = {});

// Without `viewer`, each value has its OwnView.
Run BuildRun(const Draft& draft, std::shared_ptr<const DumpSet> dumps, const Viewer& viewer = {});

}  // namespace opdiff::ascend
