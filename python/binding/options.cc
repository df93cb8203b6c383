#include "binding/options.h"

#include "base/text.h"
#include "binding/binding.h"
#include "compare/settings_reader.h"
#include "opdiff/error.h"

namespace opdiff::python {
namespace {

// Whether it is one of those that are taken as they are.
bool ApplyPlain(std::string_view name, const std::string& value, CompareOptions& options) {
  const auto set = [&](std::string_view known, auto& field) {
    if (name == known) field = value;
    return name == known;
  };
  const auto set_number = [&]<typename Number>(std::string_view known, std::optional<Number>& field) {
    if (name == known) field = static_cast<Number>(std::stoull(value));
    return name == known;
  };
  const auto add = [&](std::string_view known, std::vector<std::string>& field) {
    if (name == known) field.push_back(value);
    return name == known;
  };
  MappingPaths& mappings = options.mappings;
  GraphPaths& graphs = options.graphs;
  ModelOptions& models = options.models;
  return add("explain", options.settings.explain) || set("data_mapping", mappings.data) ||
         set("cell_mapping", mappings.cell) || set("api_mapping", mappings.api) ||
         set("layer_mapping", mappings.layer) || set("matmul", options.right_matmul) || set("graph", graphs.target) ||
         set("quant_graph", graphs.quantization) || set("golden_graph", graphs.golden) ||
         add("input_data", models.input_data) || set("input_shape", models.input_shape) ||
         set("shape_range", models.shape_range) || set_number("samples", models.samples) ||
         set_number("seed", models.seed) || set("target_provider", models.target_provider) ||
         set("golden_provider", models.golden_provider) || set("optimization", models.optimization) ||
         set("extract", models.extract) || set("output_size", models.output_size) ||
         set_number("device", models.device);
}

}  // namespace

void ApplyOption(const std::string& name, const std::string& value, CompareOptions& options) {
  if (name == "settings") return ApplySettingsFile(value, options);
  if (ApplyPlain(name, value, options)) return;
  try {
    name == "tolerance" ? ApplyTolerance(value, name, options) : ApplySetting(name, value, name, options);
  } catch (const Error& error) {
    throw nb::value_error(Printable(error.what()).c_str());
  }
}

}  // namespace opdiff::python
