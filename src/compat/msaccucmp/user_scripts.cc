#include "compat/msaccucmp/user_scripts.h"

#include <algorithm>

#include "base/format.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "tensor/views.h"

namespace opdiff::msaccucmp {
namespace {

constexpr std::string_view kScript =
#include "embedded/compat/msaccucmp/custom_algorithms.py.inc"
    ;

Cell FailedCell(const std::string& name, const Error& error) {
  return {std::string(kNotComputed), Format("Failed to execute 'compare' in '{}'. {}", name, error.what())};
}

constexpr std::string_view kHelper =
#include "embedded/compat/msaccucmp/custom_converters.py.inc"
    ;

TensorPtr Fitted(const TensorPtr& result, const Shape& shape, const Path& script, std::string_view name) {
  if (CountElements(shape) == result->elements()) return Reshaped(result, shape);
  if (!CanCrop(result->shape(), shape)) {
    Fail("{}: {} gave the shape {}, which does not hold {}; mend the script", name, script.native(),
         ShapeText(result->shape()), ShapeText(shape));
  }
  return Cropped(result, shape);
}

class ScriptRunner {
 public:
  explicit ScriptRunner(const Path& folder) : helper_(kHelper, "running the scripts in " + folder.native(), "numpy") {}

  TensorPtr Run(const Path& script, const TensorPtr& stored, const LayoutChange& change, std::string_view name) {
    // The result stays readable through its descriptor once this folder is gone.
    const ScratchFolder scratch;
    const Path input = scratch.path() / "stored.npy";
    const Path output = scratch.path() / "result.npy";
    WriteNpy(*stored, input);
    const bool has_groups = change.from == Layout::kFractalZ || change.to == Layout::kFractalZ;
    helper_.Call({"convert", script, std::string(name), input, ShapeText(change.shape.value_or(Shape{})),
                  has_groups ? std::to_string(std::max<uint32_t>(change.groups, 1)) : "", output});
    const TensorPtr result = ReadTensorFile(output).tensors[0].tensor;
    return change.shape && IsPlain(change.to) ? Fitted(result, *change.shape, script, name) : result;
  }

 private:
  PythonHelper helper_;
};

}  // namespace

CustomAlgorithms::CustomAlgorithms(const std::vector<Algorithm>& algorithms)
    : helper_(kScript, "running the algorithms of -c", "numpy") {
  for (const Algorithm& algorithm : algorithms) {
    if (algorithm.metric) continue;
    std::vector<std::string> request = {"load", algorithm.title, algorithm.script};
    for (const auto& [key, value] : algorithm.options) request.insert(request.end(), {key, value});
    helper_.Call(request);
    names_.push_back(algorithm.title);
  }
}

std::vector<Cell> CustomAlgorithms::Run(const MeasuredPair& pair) {
  const std::lock_guard lock(mutex_);
  const Path target_copy = scratch_.path() / "target.npy";
  const Path golden_copy = scratch_.path() / "golden.npy";
  std::vector<Cell> cells;
  try {
    const auto [target, golden] = pair.open();
    WriteNpy(*target, target_copy);
    WriteNpy(*golden, golden_copy);
  } catch (const Error& error) {
    for (const std::string& name : names_) cells.push_back(FailedCell(name, error));
    return cells;
  }
  for (const std::string& name : names_) {
    try {
      const std::vector<std::string> reply = helper_.Call(
          {"run", name, target_copy, golden_copy, std::to_string(pair.metrics.elements), AbsolutePath(pair.target_file),
           AbsolutePath(pair.golden_file), pair.scalar ? "Scalar" : "Tensor"});
      cells.push_back({reply.at(0), reply.at(1)});
    } catch (const Error& error) {
      cells.push_back(FailedCell(name, error));
    }
  }
  return cells;
}

std::set<Path> LayoutScripts(const Path& scripts) {
  const Path folder = scripts / "format_convert";
  if (scripts.empty() || !IsFolder(folder)) return {};
  std::set<Path> found;
  for (const Path& path : ListFolder(folder)) {
    if (path.filename().native().starts_with("convert_") && path.extension() == ".py") found.insert(path);
  }
  return found;
}

ascend::CustomConverters LoadCustomConverters(const Path& scripts) {
  const std::set<Path> found = LayoutScripts(scripts);
  if (found.empty()) return {};
  const Path folder = found.begin()->parent_path();
  return [folder, found, runner = std::make_shared<ScriptRunner>(folder)](Layout from, Layout to) -> ascend::Converter {
    const Path script = folder / Format("convert_{}_to_{}.py", LayoutName(from), LayoutName(to));
    if (!found.contains(script)) return {};
    return [script, runner](const TensorPtr& stored, const LayoutChange& change, std::string_view name) {
      return runner->Run(script, stored, change, name);
    };
  };
}

}  // namespace opdiff::msaccucmp
