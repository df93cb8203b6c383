#include "compare/idle_options.h"

#include "base/fail.h"
#include "models/om/model.h"

namespace opdiff {

void RefuseIdleOptions(const CompareOptions& options, ModelKind target) {
  const ModelOptions& models = options.models;
  const MappingPaths& mappings = options.mappings;
  const bool om = target == ModelKind::kOm;
  const std::pair<std::string_view, bool> flags[] = {
      {"--target-provider", om && !models.target_provider.empty()},
      {"--golden-provider", om && !models.golden_provider.empty() && IsOmFile(options.golden)},
      {"--optimization", om && !models.optimization.empty()},
      {"--extract", om && !models.extract.empty()},
      {"--output-size", !om && !models.output_size.empty()},
      {"--device", !om && models.device.has_value()},
      {"--quant-graph", !om && !options.graphs.quantization.empty()},
      {"--matmul", !om && !options.right_matmul.empty()},
      {"--graph", !options.graphs.target.empty()},
      {"--golden-graph", !options.graphs.golden.empty()},
      {"--steps", !options.runs.steps.empty()},
      {"--ranks", !options.runs.ranks.empty()},
      {"a mapping", mappings.data || mappings.cell || mappings.api || mappings.layer}};
  const std::string_view use = om ? "is run as an .om" : "is compared with another ONNX model";
  for (const auto& [flag, idle] : flags) {
    if (idle) Fail("{}: {}, so {} has no use; leave it out", options.target.native(), use, flag);
  }
}

}  // namespace opdiff
