#include "models/om/model.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "models/om/aipp.h"
#include "models/om/gears.h"

namespace opdiff {
namespace {

// The runner fills this input with the number of the gear.
constexpr std::string_view kGearInput = "ascend_mbatch_shape_data";

std::optional<DType> DTypeOf(std::string_view name) {
  if (name == "DT_FLOAT") return DType::kFloat32;
  if (name == "DT_DOUBLE") return DType::kFloat64;
  if (name == "DT_BF16") return DType::kBFloat16;
  return name.starts_with("DT_") ? ParseDType(Lowercase(name.substr(3))) : std::nullopt;
}

InputSpec SpecOf(const ascend::GraphOp& op, const OmModel& model) {
  const auto& descriptors = op.output_descriptors.empty() ? op.input_descriptors : op.output_descriptors;
  const std::optional<DType> dtype = descriptors.empty() ? std::nullopt : DTypeOf(descriptors[0].dtype);
  if (!dtype) {
    Fail(
        "{}: input {} has the type '{}', which cannot be fed; dump the model by other means, and give opdiff the dumps",
        model.path.native(), Printable(op.name, 80), descriptors.empty() ? "" : Printable(descriptors[0].dtype, 40));
  }
  InputSpec spec{.name = op.name, .dtype = *dtype, .any_rank = descriptors[0].shape == Shape{-2}};
  if (!spec.any_rank) spec.axes = AxesOf(descriptors[0].shape);
  return spec;
}

// The rows of the constant tables that an input indexes, through any casts and reshapes.
void NoteTables(const ascend::Graph& graph, ModelInputs& inputs) {
  for (InputSpec& spec : inputs.specs) {
    if (!IsExact(spec.dtype)) continue;
    std::vector<std::string> holders = {spec.name + ":0"};
    const auto holds = [&](const std::string& edge) { return std::ranges::count(holders, edge) > 0; };
    for (const ascend::GraphOp& op : graph.ops) {
      const bool copies = op.type == "Cast" || op.type == "Reshape" || op.type == "TransData";
      if (copies && !op.inputs.empty() && holds(op.inputs[0])) holders.push_back(op.name + ":0");
      if (!op.type.starts_with("Gather") || op.inputs.size() < 2 || !holds(op.inputs[1])) continue;
      if (op.input_descriptors.empty() || op.input_descriptors[0].shape.size() != 2) continue;
      const int64_t rows = op.input_descriptors[0].shape[0];
      if (spec.table_rows <= 0 || rows < spec.table_rows) spec.table_rows = rows;
    }
  }
}

}  // namespace

const Aipp* OmModel::AippOf(size_t input) const {
  const auto found = std::ranges::find(aipps, input, &Aipp::input);
  return found == aipps.end() ? nullptr : &*found;
}

bool IsOmFile(const Path& path) {
  return IsFile(path) &&
         (path.extension() == ".om" || path.extension() == ".om2" || ascend::LooksLikeOm(File(path.native())));
}

OmModel ReadOm(const Path& path) {
  if (!ascend::LooksLikeOm(File(path.native()))) {
    Fail("{}: does not start as an .om file does; give the model that atc wrote", path.native());
  }
  OmModel model{.path = path, .compiled = ascend::ReadCompiledModel(path), .inputs = {.origin = path}};
  std::vector<const ascend::GraphOp*> data;
  for (const ascend::GraphOp& op : model.compiled.graphs.front().ops) {
    if (op.type == "AippData") {
      Fail("{}: has dynamic AIPP, whose settings are not in the model; build it with aipp_mode: static", path.native());
    }
    if (op.type == "Data" && !Contains(op.name, kGearInput)) data.push_back(&op);
    if (op.type != "NetOutput") continue;
    model.output_count += std::ranges::count_if(
        op.inputs, [](const std::string& edge) { return !edge.empty() && !edge.ends_with(":-1"); });
  }
  std::ranges::stable_sort(data, {},
                           [](const ascend::GraphOp* op) { return op->attributes.Integer("index").value_or(0); });
  for (const ascend::GraphOp* op : data) model.inputs.specs.push_back(SpecOf(*op, model));
  NoteTables(model.compiled.graphs.front(), model.inputs);
  ReadAipps(model);
  ReadGears(model);
  return model;
}

}  // namespace opdiff
