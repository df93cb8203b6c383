#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/python.h"
#include "base/temporaries.h"
#include "formats/onnx/region.h"
#include "models/inputs.h"

namespace opdiff {

// ONNX Runtime's levels of graph optimization. Only the last changes memory layouts.
enum class Optimization : uint8_t { kNone, kBasic, kExtended, kAll };

// Throws Error unless the text is one of the names.
Optimization ParseOptimization(std::string_view text);
std::string_view Name(Optimization level);

// A value in a scratch file, which is removed with the last value that lies in it.
struct StoredValue {
  OnnxType type;
  Shape shape;
  ByteRange bytes;
  std::string other;  // What it is, if not a tensor of numbers: "seq(tensor(float))".

  bool IsTensor() const { return other.empty(); }
  TensorPtr Open() const { return OpenOnnxTensor(type, shape, bytes); }
};
using StoredValues = std::map<std::string, StoredValue>;

// Starting threads takes longer than running a region whose inputs and weights are smaller than this.
inline constexpr uint64_t kSmallRegionBytes = 4 << 20;

// ONNX Runtime in a child process, with one model loaded at a time. Not thread-safe. The values that it returns must
// not be read after it is gone. Each call throws Rejected, or Error if the process fails.
class OnnxRuntime {
 public:
  // `provider` is "cpu", "cuda" and so on, or the runtime's full name; empty means "cpu". This does not wait.
  explicit OnnxRuntime(std::string provider);

  // The provider's full name. Throws Error, listing those that there are, if it is not among them.
  const std::string& Provider();
  bool OnCpu() { return Provider() == "CPUExecutionProvider"; }

  // Loads the model's own file. With `save_as`, the runtime also writes the graph that it made of it.
  void Load(const OnnxModel& model, Optimization level, const Path& save_as = {});
  // Loads a region as it stands. Of `inputs`, only the types count. `layout` may replace weights and attributes.
  void Load(const OnnxModel& model, const OnnxRegion& region, const StoredValues& inputs, RegionLayout layout = {});
  // Loads several side by side. The names in `inputs` have the regions' prefixes.
  void Load(const OnnxModel& model, std::vector<PlacedRegion> regions, const StoredValues& inputs);
  StoredValues Run(const StoredValues& inputs, const std::vector<std::string>& outputs);

  // What the operator has for an attribute that a node of this model leaves out. Null if it has no default.
  const OnnxAttribute* DefaultOf(const OnnxModel& model, const OnnxNode& node, std::string_view attribute);

  StoredValue Store(const Tensor& tensor);
  // These share one file.
  std::vector<StoredValue> Store(std::span<const Tensor* const> tensors);
  // A path in the scratch folder that is not in use.
  Path NewPath(std::string_view suffix);

 private:
  void LoadFile(const Path& path, const Path& weights_folder, Optimization level, const Path& save_as, int threads);
  void ReadDefaults();
  std::vector<std::string> Ask(const std::vector<std::string>& request, std::string_view verb);

  ScratchFolder scratch_;
  PythonHelper helper_;
  std::string wanted_;
  std::string provider_;
  std::string loaded_;  // For messages.
  uint64_t paths_ = 0;
  // The keys are a domain and a type, then the first opset of each version. It is filled on first use.
  std::map<std::pair<std::string, std::string>, std::map<int64_t, OnnxNode>> defaults_;
};

}  // namespace opdiff
