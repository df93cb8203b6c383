#include "read/ascend/run_builder.h"

#include <unordered_set>

namespace opdiff::ascend {

RunBuilder::RunBuilder(std::shared_ptr<const DumpSet> dumps, bool of_graph)
    : dumps_(std::move(dumps)), of_graph_(of_graph) {
  run_.origin = dumps_->origin();
  run_.detail = Detail::kElements;
  run_.warnings = dumps_->warnings();
}

uint32_t RunBuilder::AddValue(View view, const Details& details) {
  std::string_view dtype = details.dtype;
  if (view.tensor != nullptr) dtype = view.tensor->dtype ? Name(*view.tensor->dtype) : view.tensor->dtype_name;
  values_.push_back({.signature = run_.Intern(ValueKind::kTensor, "tensor", dtype, view.shape),
                     .slot = run_.Keep(std::to_string(details.index)),
                     .file = run_.Keep(details.file.substr(details.file.rfind('/') + 1)),
                     .producer = details.producer,
                     .role = details.role});
  if (of_graph_) run_.tensor_names.push_back(run_.Keep(details.tensor_name));
  views_.push_back(std::move(view));
  return static_cast<uint32_t>(views_.size() - 1);
}

void RunBuilder::AddOperator(std::string_view name, std::string_view type, const std::vector<std::string>& originals) {
  const std::string_view kept = run_.Keep(name);
  run_.Add({.name = kept, .stem = kept, .type = run_.Keep(type)}, values_);
  values_.clear();
  if (!of_graph_) return;
  std::vector<std::string_view>& names = run_.originals.emplace_back();
  std::unordered_set<std::string_view> seen;
  for (const std::string& original : originals) {
    if (!original.empty() && seen.insert(original).second) names.push_back(run_.Keep(original));
  }
}

Run RunBuilder::Finish() && {
  // The views point into the dumps.
  run_.open = [dumps = std::move(dumps_), views = std::move(views_)](const Value& value) {
    return views[value.id].Open();
  };
  return std::move(run_);
}

}  // namespace opdiff::ascend
