#include "models/om/model.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "formats/ascend/graph.h"
#include "models/inputs/meaning.h"
#include "models/inputs/shape_flags.h"
#include "models/om/aipp.h"

namespace opdiff {
namespace {

// The runner fills this input with the number of the gear.
constexpr std::string_view kGearInput = "ascend_mbatch_shape_data";

InputSpec SpecOf(const ascend::GraphOp& op, const OmModel& model) {
  const auto& descriptors = op.output_descriptors.empty() ? op.input_descriptors : op.output_descriptors;
  const std::optional<DType> dtype =
      descriptors.empty() ? std::nullopt : ParseDType(ascend::PlainDTypeName(descriptors[0].dtype));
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

// How a model's sizes were left open, in the words of atc's flags.
struct Openings {
  std::string shapes;
  Dynamism dynamism = Dynamism::kNone;  // Only the kinds with gears.
  std::string gears;
};

bool HasCommand(const OmModel& model) { return !model.compiled.attributes.Text("atc_cmdline").empty(); }

// atc takes both --flag=value and --flag value. Empty if the flag is absent.
std::string AtcValue(const OmModel& model, std::string_view flag) {
  const std::string command = Format(" {}", model.compiled.attributes.Text("atc_cmdline"));
  size_t start = command.find(Format(" {}=", flag));
  if (start == std::string::npos) start = command.find(Format(" {} ", flag));
  if (start == std::string::npos) return "";
  start += flag.size() + 2;
  if (command.compare(start, 2, "--") == 0) return "";
  std::string value = command.substr(start, command.find(" --", start) - start);
  // Ranges may also go by position: [1~8,3],[2,-1].
  for (size_t at = value.find("],["); at != std::string::npos; at = value.find("],[", at)) value[at + 1] = ';';
  std::erase_if(value, [](char c) { return Contains("\"'[] ", {&c, 1}); });
  return value;
}

Openings OpeningsOfCommand(const OmModel& model) {
  Openings openings{.shapes = AtcValue(model, "--input_shape_range")};
  if (openings.shapes.empty()) openings.shapes = AtcValue(model, "--input_shape");
  constexpr std::pair<std::string_view, Dynamism> kFlags[] = {{"--dynamic_batch_size", Dynamism::kBatch},
                                                              {"--dynamic_dims", Dynamism::kDims},
                                                              {"--dynamic_image_size", Dynamism::kImageSize}};
  for (const auto& [flag, dynamism] : kFlags) {
    if (std::string gears = AtcValue(model, flag); !gears.empty()) return {openings.shapes, dynamism, gears};
  }
  return openings;
}

// A geared input keeps its shape with the -1s in an attribute. Any other open one may have a range for each axis.
std::string SizesInGraph(const OmModel& model, size_t input) {
  const InputSpec& spec = model.inputs.specs[input];
  const ascend::GraphOp& op = *std::ranges::find(model.compiled.graphs.front().ops, spec.name, &ascend::GraphOp::name);
  if (const ascend::Attribute* open = op.attributes.Find("_mbatch_origin_input_dims"))
    return JoinedAxes(model.AippOf(input) != nullptr ? SourceShape(spec, open->integers) : open->integers, ",");
  const ascend::Attribute* ends =
      op.output_descriptors.empty() ? nullptr : op.output_descriptors[0].attributes.Find("shape_range");
  if (ends == nullptr || ends->integers.size() != 2 * spec.axes.size() || model.AippOf(input) != nullptr) return "";
  std::string sizes;
  for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
    const int64_t least = ends->integers[2 * axis];
    const int64_t most = ends->integers[2 * axis + 1];
    const bool ranged = spec.axes[axis].size < 0 && least >= 0 && (least > 1 || most >= 0);
    sizes += (axis > 0 ? "," : "") + (ranged ? Format("{}~{}", least, most) : std::to_string(spec.axes[axis].size));
  }
  return sizes;
}

// Only atc records a command; a model from the graph-building API has none. The operator that chooses among the gears
// lists them for the runtime, with the order of the inputs whose -1s they fill.
Openings OpeningsOfGraph(const OmModel& model) {
  constexpr int64_t kDimsType = 3;
  Openings openings;
  std::vector<std::string> order;
  for (const ascend::GraphOp& op : model.compiled.graphs.front().ops) {
    const ascend::Attribute* first = op.attributes.Find("_pred_value_0");
    if (first == nullptr || !openings.gears.empty()) continue;
    openings.dynamism = op.attributes.Integer("mbatch_dynamic_type") == kDimsType ? Dynamism::kDims
                        : first->integers.size() == 1                             ? Dynamism::kBatch
                                                                                  : Dynamism::kImageSize;
    for (int i = 0; const ascend::Attribute* gear = op.attributes.Find(Format("_pred_value_{}", i)); ++i)
      openings.gears += JoinedAxes(gear->integers, ",") + (openings.dynamism == Dynamism::kBatch ? ',' : ';');
    if (const ascend::Attribute* names = op.attributes.Find("user_designate_shape_order")) order = names->texts;
  }
  const std::vector<std::string> names = NamesOf(model.inputs.specs);
  for (const std::string& name : names) {
    if (std::ranges::count(order, name) == 0) order.push_back(name);
  }
  for (const std::string& name : order) {
    const size_t input = std::ranges::find(names, name) - names.begin();
    const std::string sizes = input < names.size() ? SizesInGraph(model, input) : "";
    if (!sizes.empty()) openings.shapes += Format("{}:{};", name, sizes);
  }
  return openings;
}

[[noreturn]] void FailCommand(const OmModel& model, std::string_view text) {
  Fail("{}: {} has '{}', which does not fit its inputs, {}; build it again", model.path.native(),
       HasCommand(model) ? "the atc command that it records" : "its graph", Printable(text, 80),
       Describe(model.inputs));
}

// One "name:-1,3,8~16" of atc's shapes, which replaces the input's: the graph has that of the largest gear.
void OpenAxes(std::string_view entry, size_t place, OmModel& model) {
  std::vector<InputSpec>& specs = model.inputs.specs;
  const size_t colon = entry.rfind(':');
  if (colon != std::string_view::npos) {
    place = std::ranges::find(specs, entry.substr(0, colon), &InputSpec::name) - specs.begin();
  }
  if (place >= specs.size()) FailCommand(model, entry);
  if (std::ranges::count(model.open_axes, place, &OpenAxis::input) > 0) FailCommand(model, entry);
  InputSpec& spec = specs[place];
  const std::string_view sizes = entry.substr(colon + 1);
  spec.any_rank = sizes == "-2";
  spec.axes.clear();
  for (const std::string_view size : ListItems(spec.any_rank ? "" : sizes, ',')) {
    spec.axes.push_back({.size = ParseCount(size).value_or(-1)});
    if (spec.axes.back().size >= 0) continue;
    OpenAxis open{.input = place, .axis = spec.axes.size() - 1};
    if (size != "-1") {
      const auto ends = ListItems(size, '~');
      if (ends.size() != 2 || !ParseCount(ends[0])) FailCommand(model, entry);
      open.least = *ParseCount(ends[0]);
      open.most = ParseCount(ends[1]).value_or(INT64_MAX);
      spec.axes.back().usual = std::max<int64_t>(open.least, 1);
    }
    model.open_axes.push_back(open);
  }
}

// A gear of one or two sizes serves every input.
int64_t SizeInGear(const Shape& gear, size_t open_axis) { return gear[open_axis % gear.size()]; }

void ParseGears(std::string_view text, OmModel& model) {
  const size_t open = model.open_axes.size();
  const size_t length = model.dynamism == Dynamism::kBatch ? 1 : model.dynamism == Dynamism::kImageSize ? 2 : open;
  for (const std::string_view piece : ListItems(text, model.dynamism == Dynamism::kBatch ? ',' : ';')) {
    if (piece.empty()) continue;
    Shape& gear = model.gears.emplace_back();
    for (const std::string_view size : ListItems(piece, ',')) gear.push_back(ParseCount(size).value_or(-1));
    if (gear.size() != length || std::ranges::count(gear, -1) > 0) FailCommand(model, text);
  }
  if (model.gears.empty() || open == 0) FailCommand(model, text);
  for (size_t i = 0; i < open; ++i) {
    InputAxis& axis = model.inputs.specs[model.open_axes[i].input].axes[model.open_axes[i].axis];
    axis.usual = SizeInGear(model.gears[0], i);
    if (model.dynamism == Dynamism::kBatch) axis.symbol = "batch";
    if (model.dynamism == Dynamism::kImageSize) axis.symbol = i % 2 == 0 ? "height" : "width";
    if (model.dynamism != Dynamism::kDims) continue;
    // Axes that are equal in every gear are tied.
    size_t first = 0;
    while (!std::ranges::all_of(model.gears, [&](const Shape& gear) { return gear[first] == gear[i]; })) ++first;
    axis.symbol = Format("dim{}", first);
  }
}

const Shape& FindGear(const OmModel& model, const Shape& sizes, const std::string& shapes) {
  std::vector<std::string> listed;
  for (const Shape& gear : model.gears) {
    size_t same = 0;
    while (same < sizes.size() && sizes[same] == SizeInGear(gear, same)) ++same;
    if (same == sizes.size()) return gear;
    listed.push_back(gear.size() == 1 ? JoinedAxes(gear, ",") : ShapeText(gear));
  }
  const std::string_view kind = model.dynamism == Dynamism::kBatch       ? "batch sizes"
                                : model.dynamism == Dynamism::kImageSize ? "image sizes"
                                                                         : "open sizes";
  Fail("{}: was built only for the {} {}, and '{}' is none of them; its inputs are {}", model.path.native(), kind,
       Listed(listed, 20), Printable(shapes, 200), Describe(model.inputs));
}

// Fills in the dynamism, the open axes and the gears from the atc command that built the model, or else from its
// graph, and frees those axes of its inputs. Throws Error.
void ReadGears(OmModel& model) {
  const auto [shapes, dynamism, gears] = HasCommand(model) ? OpeningsOfCommand(model) : OpeningsOfGraph(model);
  size_t place = 0;
  for (const std::string_view entry : ListItems(shapes, ';')) {
    if (Contains(entry.substr(entry.rfind(':') + 1), "-") || Contains(entry, "~")) OpenAxes(entry, place, model);
    ++place;
  }
  model.dynamism = dynamism;
  if (!gears.empty()) return ParseGears(gears, model);
  const auto is_fixed = [](const InputSpec& spec) { return FixedShape(spec).has_value(); };
  if (!std::ranges::all_of(model.inputs.specs, is_fixed)) model.dynamism = Dynamism::kShape;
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

std::vector<std::string> ShapeArguments(const OmModel& model, const std::vector<Shape>& shapes) {
  if (model.dynamism == Dynamism::kNone) return {};
  NamedShapes named;
  for (size_t input = 0; input < shapes.size(); ++input)
    named.push_back({model.inputs.specs[input].name, shapes[input]});
  const std::string text = ShapesText(named);
  Shape sizes;
  for (const auto& [input, axis, least, most] : model.open_axes) {
    sizes.push_back(shapes[input][axis]);
    if (sizes.back() >= least && sizes.back() <= most) continue;
    Fail("{}: was built for sizes from {}{} on axis {} of input {}, not for {}; give a shape in that range",
         model.path.native(), least, most == INT64_MAX ? " up" : Format(" to {}", most), axis,
         Printable(named[input].name, 80), sizes.back());
  }
  if (model.dynamism == Dynamism::kShape) return {"--dymShape", text};
  const Shape& gear = FindGear(model, sizes, text);
  if (model.dynamism == Dynamism::kDims) return {"--dymDims", text};
  return {model.dynamism == Dynamism::kBatch ? "--dymBatch" : "--dymHW", JoinedAxes(gear, ",")};
}

}  // namespace opdiff
