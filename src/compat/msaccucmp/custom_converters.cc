#include "compat/msaccucmp/custom_converters.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/python.h"
#include "base/scratch_folder.h"
#include "formats/npy_writer.h"
#include "formats/tensor_file.h"
#include "tensor/views.h"

namespace opdiff::msaccucmp {
namespace {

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
