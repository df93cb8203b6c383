#include "compat/offline/tree.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "base/output_file.h"
#include "models/inputs/shape_flags.h"
#include "models/sample_loop.h"

namespace opdiff::msprobe {
namespace {

constexpr size_t kMaxFolderBytes = 255;

const Path& Checked(const Path& output) {
  CheckOutputFolder(output);
  return output;
}

std::string Spelling(std::string shapes) {
  for (char& c : shapes) {
    const bool plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || (c == '.' && &c != shapes.data());
    if (!plain) c = c == ':' || c == ';' ? '-' : '_';
  }
  return shapes;
}

}  // namespace

OfflineTree::OfflineTree(const Path& output)
    : time_(Checked(output), std::time(nullptr)), root_(output / time_.text()) {}

void OfflineTree::ForEach(const Samples& samples, const std::function<void(const Sample&, const Path&)>& run,
                          msaccucmp::Outcome& outcome, Progress* progress) const {
  for (const std::string& note : samples.notes) outcome.lines.push_back(Format("Note: {}.", note));
  if (samples.seed) outcome.lines.push_back(Format("The inputs are random, from --seed {}.", *samples.seed));
  const auto in_folder = [&](const Sample& sample) {
    RejectingOnError([&] { run(sample, sample.shapes.empty() ? root_ : root_ / ShapeName(sample, kMaxFolderBytes)); });
  };
  ForEachSample(samples, progress, in_folder, [&](const std::string& reason) { outcome.failures.push_back(reason); });
}

std::string ShapeName(const Sample& sample, size_t max_bytes) {
  if (sample.shapes.size() <= max_bytes) return Spelling(sample.shapes);
  std::string sizes;
  for (const NamedShape& named : ParseShapes(sample.shapes)) sizes += ShapesText({{"", named.shape}});
  if (sizes.size() <= max_bytes + 1) return Spelling(sizes.substr(1));
  const std::string tail = Format("~{:08x}", static_cast<uint32_t>(std::hash<std::string>()(sizes)));
  return Spelling(sizes.substr(1, max_bytes - tail.size())) + tail;
}

PairFolders FoldersIn(const Path& folder, bool golden_is_om) {
  return {.inputs = folder / "input",
          .golden_inputs = folder / "input_golden",
          .target = folder / "dump_data/npu",
          .golden = folder / (golden_is_om ? "dump_data/npu_golden" : "dump_data/onnx"),
          .graphs = folder / "model"};
}

void WriteExposedIn(const Path& folder, const OnnxModel& model) {
  WriteExposed(model, folder / "model" / Format("new_{}.onnx", model.path.stem().native()));
}

void DumpOnnx(const OnnxModel& model, const Sample& sample, Optimization level, OnnxRuntime& runtime,
              const Path& dumps) {
  const TwinNames twins(NamesOf(model.graph.nodes));
  OnnxDumps files(dumps, twins);
  files.AddOutputs(model, sample, level, runtime);
  files.AddNodeInputs(model, sample);
  files.Commit();
}

}  // namespace opdiff::msprobe
