#include "models/om/onnx_dumps.h"

#include <algorithm>
#include <chrono>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/onnx/region.h"
#include "formats/sheets/csv.h"
#include "formats/tensors/npy.h"
#include "read/ascend/folder.h"

namespace opdiff {
namespace {

constexpr size_t kMaxNameBytes = 255;

void Check(const std::error_code& error, const Path& path) {
  if (error) Fail("{}: cannot be written: {}; make room, or choose another folder", path.native(), error.message());
}

void Move(const Path& from, const Path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  Check(error, to);
}

void Share(const Path& from, const Path& to) {
  std::error_code error;
  std::filesystem::create_hard_link(from, to, error);
  if (error) std::filesystem::copy_file(from, to, error);
  Check(error, to);
}

}  // namespace

OnnxDumps::OnnxDumps(Path folder, const TwinNames& twins)
    : folder_(std::move(folder)),
      twins_(twins),
      microseconds_(std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1)) {}

// The times only count up: they give the reader the order of the nodes.
Path OnnxDumps::NewFile(const std::string& op, size_t index) {
  const std::string name = Format("{}.{}.{:016}.npy", ascend::FileSpelling(op), index, ++microseconds_);
  if (name.size() <= kMaxNameBytes && AsFileName(name) == name) return folder_ / name;
  const std::string number = Format("{}.npy", microseconds_);
  long_names_ += Format("{},{}\n", number, CsvRows::Encode(name));
  return folder_ / number;
}

void OnnxDumps::AddInput(const std::string& op, const Tensor& tensor) {
  WriteNpy(tensor, NewFile(twins_.Marked(op), 0));
}

void OnnxDumps::AddOutputs(const OnnxModel& model, const Sample& sample, Optimization level, OnnxRuntime& runtime) {
  for (const NodeOutput& output : RecordNodeOutputs(model, sample, Optimization::kNone, runtime, folder_)) {
    if (output.file.empty()) continue;
    Move(output.file, files_[output.tensor] = NewFile(twins_.Marked(output.node), output.index));
  }
  if (level == Optimization::kNone) return;
  for (const NodeOutput& output : RecordNodeOutputs(model, sample, level, runtime, folder_)) {
    if (output.file.empty()) continue;
    Path& file = files_[output.tensor];
    if (file.empty()) file = NewFile(twins_.Marked(output.node), output.index);
    Move(output.file, file);
  }
}

void OnnxDumps::AddNodeInputs(const OnnxModel& model, const Sample& sample) {
  std::map<std::string, Path> written = files_;
  for (const OnnxNode& node : model.graph.nodes) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const std::string& tensor = node.inputs[index];
      const auto feed = std::ranges::find(sample.feeds, tensor, &Feed::name);
      const OnnxWeight* weight = model.graph.Weight(tensor);
      const bool is_weight = weight != nullptr && weight->type.dtype();
      if (!written.contains(tensor) && feed == sample.feeds.end() && !is_weight) continue;
      const Path file = NewFile("input_" + twins_.Marked(node.name), index);
      if (const auto [first, is_new] = written.try_emplace(tensor, file); !is_new) {
        Share(first->second, file);
      } else {
        WriteNpy(is_weight ? *OpenWeight(*weight) : *feed->tensor, file);
      }
    }
  }
}

void OnnxDumps::Commit() {
  if (long_names_.empty()) return;
  OutputFile file(folder_ / "mapping.csv");
  file.Write(long_names_);
  file.Commit();
}

Path OnnxDumps::FileOf(const std::string& tensor) const {
  const auto found = files_.find(tensor);
  return found == files_.end() ? Path() : found->second;
}

void WriteExposed(const OnnxModel& model, const Path& path) {
  std::vector<std::string> tensors;
  for (const OnnxNode& node : model.graph.nodes)
    tensors.insert(tensors.end(), node.outputs.begin(), node.outputs.end());
  WriteWithOutputs(model, tensors, path);
}

}  // namespace opdiff
