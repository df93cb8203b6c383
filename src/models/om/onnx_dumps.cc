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

// A number and a hyphen follow.
constexpr std::string_view kMark = "opdiff-twin";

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

TwinNames::TwinNames(std::vector<std::string> names) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::map<std::string, int> counts;
  for (const std::string& name : names) {
    const int count = ++counts[ascend::FileSpelling(name)];
    if (count > 1) marked_[name] = Format("{}{}-{}", kMark, count, name);
  }
}

const std::string& TwinNames::Marked(const std::string& name) const {
  const auto found = marked_.find(name);
  return found == marked_.end() ? name : found->second;
}

void TwinNames::Mark(ascend::Attributes& attributes) const {
  for (ascend::Attribute& attribute : attributes.items) {
    if (attribute.key != "_datadump_original_op_names" && attribute.key != "_datadump_origin_name") continue;
    for (std::string& text : attribute.texts) text = Marked(text);
  }
}

ascend::CompiledModel TwinNames::Marked(ascend::CompiledModel model) const {
  for (ascend::Graph& graph : model.graphs) {
    for (ascend::GraphOp& op : graph.ops) {
      op.name = Marked(op.name);
      for (std::string& edge : op.inputs) {
        const size_t colon = std::min(edge.rfind(':'), edge.size());
        edge = Marked(edge.substr(0, colon)) + edge.substr(colon);
      }
      Mark(op.attributes);
      for (ascend::TensorDescriptor& output : op.output_descriptors) Mark(output.attributes);
    }
  }
  return model;
}

void TwinNames::MarkDumps(const Path& folder) const {
  if (empty()) return;
  for (const ascend::DumpFile& file : ascend::ListDumpFiles(folder)) {
    if (file.renamed || !ascend::LooksLikeDump(file.path)) continue;
    const auto found = marked_.find(ascend::ReadDump(file.path).op_name);
    if (found == marked_.end()) continue;
    std::string name = file.path.filename();
    name.insert(name.find('.') + 1, found->second, 0, found->second.size() - found->first.size());
    std::error_code error;
    std::filesystem::rename(file.path, folder / name, error);
    if (error) Fail("{}: cannot be renamed: {}; give the operator a shorter name", file.path.native(), error.message());
  }
}

std::string_view TwinNames::Unmarked(std::string_view name) {
  const size_t hyphen = name.find('-', kMark.size());
  const bool marked = name.starts_with(kMark) && hyphen != std::string_view::npos &&
                      ParseCount(name.substr(kMark.size(), hyphen - kMark.size()));
  return marked ? name.substr(hyphen + 1) : name;
}

std::string TwinNames::UnmarkedText(std::string text) {
  for (size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at + 1)) {
    text = text.substr(0, at).append(Unmarked(std::string_view(text).substr(at)));
  }
  return text;
}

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
