#include "models/om/pair.h"

#include <algorithm>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "models/om/aipp.h"

namespace opdiff {
namespace {

constexpr std::string_view kSameOutputs = "build both with the same outputs";

OmModel ReadTarget(const Path& target, const Path& golden) {
  if (LooksLikeOnnx(target) && !IsOmFile(target)) {
    Fail("{}: is an ONNX model, and {} was compiled for a device; give the .om first, as the target", target.native(),
         golden.native());
  }
  return ReadOm(target);
}

// atc lists each output as "node", "node:0" or "node:0:tensor".
std::string OutputName(const OmModel& model, size_t output) {
  const ascend::Attribute* names = model.compiled.attributes.Find("attr_model_out_nodes_name");
  return names != nullptr && output < names->texts.size() ? names->texts[output] : Format("output {}", output);
}

// Null if it cannot be told.
const OnnxPort* PartnerOfOutput(const OmModel& model, size_t output, const OnnxGraph& golden) {
  const std::string name = OutputName(model, output);
  for (const OnnxPort& port : golden.outputs) {
    const OnnxNode* node = golden.Producer(port.name);
    if (node == nullptr) continue;
    const std::string place =
        Format("{}:{}", node->name, std::ranges::find(node->outputs, port.name) - node->outputs.begin());
    if (name == place || name == place + ':' + port.name || name + ":0" == place) return &port;
  }
  return model.output_count == golden.outputs.size() ? &golden.outputs[output] : nullptr;
}

}  // namespace

TensorPtr OutputFiles::OpenTarget() const { return ReadTensorFile(target).tensors.front().tensor; }

TensorPtr OutputFiles::OpenGolden() const { return ReadTensorFile(golden).tensors.front().tensor; }

OmPair::OmPair(const Path& target, const Path& golden, const ModelOptions& options, PairStyle style)
    : style_(style), target_(ReadTarget(target, golden)), target_runner_(target_, options) {
  if (IsOmFile(golden)) {
    golden_runner_.emplace(golden_om_.emplace(ReadOm(golden)), options);
  } else if (std::error_code ignored; LooksLikeOnnx(golden) || !std::filesystem::exists(golden, ignored)) {
    onnx_inputs_ = InputsOf(golden_onnx_.emplace(ReadOnnx(golden)));
  } else {
    Fail(
        "{}: is neither an ONNX model nor an .om, so it cannot be run beside {}; to compare dumps, give the target's "
        "dumps too, and the .om as their graph",
        golden.native(), target.native());
  }
  RefuseIdleOutputSize(options, target_, golden_om_ ? &*golden_om_ : nullptr);
  samples_ = MakeOmSamples(target_, Reconciled(target_.inputs, GoldenInputs()), options, style.free_axes);
  for (const Sample& sample : samples_.items) {
    target_runner_.Check(sample);
    const Sample adapted = ForGolden(sample, {});
    // What AIPP makes of the pixels is not known yet.
    if (golden_runner_ && target_.aipps.size() == golden_om_->aipps.size()) golden_runner_->Check(adapted);
  }
  if (target_.aipps.size() > (golden_om_ ? golden_om_->aipps.size() : 0)) {
    gaps_.push_back(
        Format("{}: its AIPP is not checked, since the golden is fed what AIPP made of the pixels; give a golden .om "
               "that has an AIPP you trust, or build the model without --insert_op_conf",
               target.native()));
  }
  twins_ = FindTwins();
  // A missing package should show before the device is used.
  if (golden_onnx_) runtime_.emplace(options.golden_provider).Provider();
}

Sample OmPair::ForGolden(const Sample& sample, const OmRun& run) const {
  return GoldenSample(target_, sample, run, GoldenInputs(), golden_om_ ? &*golden_om_ : nullptr);
}

TwinNames OmPair::FindTwins() const {
  std::vector<std::string> names;
  for (const OmModel* model : {&target_, golden_om_ ? &*golden_om_ : &target_}) {
    for (const ascend::Graph& graph : model->compiled.graphs) {
      for (const ascend::GraphOp& op : graph.ops) names.push_back(op.name);
    }
  }
  if (golden_onnx_) {
    for (const OnnxNode& node : golden_onnx_->graph.nodes) names.push_back(node.name);
  }
  return TwinNames(std::move(names));
}

Path OmPair::GraphOf(const OmModel& model, const Path& file) const {
  if (style_.complete || !twins_.empty()) WriteGraphJson(twins_.Marked(model.compiled), file);
  return twins_.empty() ? model.path : file;
}

OmRun OmPair::RunOm(AisBench& runner, const Sample& sample, const std::vector<Path>& inputs, const Path& folder) const {
  OmRun run = runner.Run(sample, inputs, folder);
  for (const Path& leaf : run.leaves) twins_.MarkDumps(leaf);
  return run;
}

void OmPair::RunOnnx(const Sample& sample, const OmRun& run, const Path& folder, PairDumps& result) {
  OnnxDumps dumps(folder, twins_);
  const std::vector<std::string> names = NamesOf(target_.inputs.specs);
  const auto partners = PairInputs(names, onnx_inputs_);
  for (size_t input = 0; input < partners.size(); ++input) {
    if (target_.AippOf(*partners[input]) == nullptr)
      dumps.AddInput(names[*partners[input]], *sample.feeds[input].tensor);
  }
  dumps.AddOutputs(*golden_onnx_, sample, style_.golden_optimization, *runtime_);
  if (style_.complete) dumps.AddNodeInputs(*golden_onnx_, sample);
  dumps.Commit();
  std::vector<std::string> theirs = NamesOf(golden_onnx_->graph.outputs);
  for (size_t output = 0; output < run.outputs.size(); ++output) {
    const OnnxPort* port = PartnerOfOutput(target_, output, golden_onnx_->graph);
    if (port == nullptr) continue;
    const Path file = dumps.FileOf(port->name);
    if (file.empty()) continue;
    std::erase(theirs, port->name);
    if (!run.outputs[output].empty()) result.outputs.push_back({port->name, run.outputs[output], file});
  }
  // An output that only the .om has is an operator's, and is compared as that.
  if (theirs.empty()) return;
  result.gaps.push_back(Format("{}: has {}, and none that is known to be {} of {}; {}", target_.path.native(),
                               Counted(run.outputs.size(), "output"), Listed(theirs), golden_onnx_->path.native(),
                               kSameOutputs));
}

bool OmPair::GoldenTakes(const Sample& sample) {
  // What AIPP makes of the pixels is not known yet.
  if (!golden_onnx_ || !target_.aipps.empty()) return true;
  return !RejectionOf([&] {
    runtime_->Load(*golden_onnx_, Optimization::kNone);
    runtime_->Run(StoreSample(ForGolden(sample, {}), *runtime_), {golden_onnx_->graph.outputs[0].name});
  });
}

PairDumps OmPair::Run(const Sample& sample, const PairFolders& folders) {
  const std::string stem = target_.path.stem();
  PairDumps dumps{.graphs = {.target = GraphOf(target_, folders.graphs / (stem + ".json"))}};
  const std::vector<Path> inputs = WriteInputs(sample, folders.inputs);
  const OmRun run = RunOm(target_runner_, sample, inputs, folders.target);
  dumps.gaps = run.gaps;
  const Sample adapted = ForGolden(sample, run);
  if (golden_onnx_) {
    RunOnnx(adapted, run, folders.golden, dumps);
    return dumps;
  }
  const std::string golden_stem = golden_om_->path.stem();
  dumps.graphs.golden =
      GraphOf(*golden_om_, folders.graphs / (golden_stem + (golden_stem == stem ? "_golden.json" : ".json")));
  const bool same_bytes = std::ranges::equal(sample.feeds, adapted.feeds, {}, &Feed::tensor, &Feed::tensor);
  const OmRun golden_run = RunOm(*golden_runner_, adapted,
                                 same_bytes ? inputs : WriteInputs(adapted, folders.golden_inputs), folders.golden);
  AddMessages(golden_run.gaps, dumps.gaps);
  if (run.outputs.size() != golden_run.outputs.size()) {
    dumps.gaps.push_back(Format("{}: has {}, but {} has {}; {}", target_.path.native(),
                                Counted(run.outputs.size(), "output"), golden_om_->path.native(),
                                golden_run.outputs.size(), kSameOutputs));
    return dumps;
  }
  for (size_t output = 0; output < run.outputs.size(); ++output) {
    if (run.outputs[output].empty() || golden_run.outputs[output].empty()) continue;
    dumps.outputs.push_back({OutputName(target_, output), run.outputs[output], golden_run.outputs[output]});
  }
  return dumps;
}

void RefuseIdleOutputSize(const ModelOptions& options, const OmModel& model, const OmModel* other) {
  if (options.output_size.empty() || model.dynamism != Dynamism::kNone) return;
  if (other != nullptr && other->dynamism != Dynamism::kNone) return;
  FailOption("--output-size: has no effect, since the shapes of {} are fixed; leave it out", model.path.native());
}

void WriteGraphJson(const ascend::CompiledModel& model, const Path& path) {
  OutputFile file(path);
  file.Write(ascend::CompiledModelJson(model));
  file.Commit();
}

}  // namespace opdiff
