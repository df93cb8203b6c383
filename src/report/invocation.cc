#include "report/invocation.h"

#include "base/format.h"
#include "diagnose/quantization.h"

namespace opdiff {
namespace {

class Options {
 public:
  void Add(std::string_view flag, std::string_view value) {
    if (!value.empty()) list_.push_back({std::string(flag), std::string(value)});
  }
  void AddAll(std::string_view flag, const std::vector<std::string>& values) {
    for (const std::string& value : values) Add(flag, value);
  }
  template <typename Number>
  void AddNumber(std::string_view flag, const std::optional<Number>& number) {
    if (number) Add(flag, Format("{}", *number));
  }

  void AddRanges(std::string_view flag, const Ranges& ranges) {
    std::string text;
    for (const auto& [first, last] : ranges) {
      text += Format("{}{}", text.empty() ? "" : ",", first);
      if (last != first) text += Format("-{}", last);
    }
    Add(flag, text);
  }

  void AddTolerance(const Tolerance& tolerance) {
    const bool for_all = tolerance.pattern.empty();
    std::string limits = tolerance.exact ? ",exact" : "";
    const auto add = [&](std::string_view flag, std::string_view key, const std::optional<double>& limit) {
      if (for_all) AddNumber(flag, limit);
      if (limit) limits += Format(",{}={}", key, *limit);
    };
    add("--rel-l2", "rel_l2", tolerance.relative_l2);
    add("--rtol", "rtol", tolerance.rtol);
    add("--atol", "atol", tolerance.atol);
    add("--cosine", "cosine", tolerance.cosine);
    if (for_all && tolerance.exact) list_.push_back({"--exact"});
    if (!for_all && !limits.empty()) Add("--tolerance", tolerance.pattern + ":" + limits.substr(1));
  }

  void AddSettings(const Settings& settings) {
    // Parts are told apart by their options, so a new setting must not compile until it is listed here.
    const auto& [include, ignore, tolerances, quantized, precision, explain, sharding] = settings;
    AddAll("--include", include);
    AddAll("--ignore", ignore);
    AddAll("--explain", explain);
    if (precision) Add("--precision", Name(*precision));
    if (quantized) Add("--quantized", Name(*quantized));
    for (const Tolerance& tolerance : tolerances) AddTolerance(tolerance);
    Add("--settings", sharding.ToString());
  }

  void AddFiles(const CompareOptions& options) {
    Add("--data-mapping", options.mappings.data.value_or("").native());
    Add("--cell-mapping", options.mappings.cell.value_or("").native());
    Add("--api-mapping", options.mappings.api.value_or("").native());
    Add("--layer-mapping", options.mappings.layer.value_or("").native());
    Add("--matmul", options.right_matmul.native());
    Add("--graph", options.graphs.target.native());
    Add("--quant-graph", options.graphs.quantization.native());
    Add("--golden-graph", options.graphs.golden.native());
  }

  void AddModels(const ModelOptions& models) {
    AddAll("--input-data", models.input_data);
    Add("--input-shape", models.input_shape);
    Add("--shape-range", models.shape_range);
    AddNumber("--samples", models.samples);
    AddNumber("--seed", models.seed);
    Add("--target-provider", models.target_provider);
    Add("--golden-provider", models.golden_provider);
    Add("--optimization", models.optimization);
    Add("--extract", models.extract.native());
    Add("--output-size", models.output_size);
    AddNumber("--device", models.device);
  }

  const std::vector<std::vector<std::string>>& list() const { return list_; }

 private:
  std::vector<std::vector<std::string>> list_;
};

}  // namespace

Invocation InvocationOf(const CompareOptions& options) {
  Options all;
  all.AddRanges("--steps", options.runs.steps);
  all.AddRanges("--ranks", options.runs.ranks);
  all.AddSettings(options.settings);
  all.AddFiles(options);
  all.AddModels(options.models);
  return {options.target, options.golden, all.list()};
}

}  // namespace opdiff
