#include "models/onnx/pair.h"

#include <algorithm>
#include <string>
#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/onnx/model.h"
#include "formats/tensors/npy.h"
#include "models/onnx/paired.h"
#include "models/onnx/recording.h"
#include "models/options.h"

namespace opdiff {
namespace {

OnnxPort PortOf(const std::string& name, const StoredValue& value) {
  OnnxPort port{.name = name, .type = value.type, .axes = std::vector<OnnxPort::Axis>()};
  for (const int64_t size : value.shape) port.axes->push_back({.size = size});
  return port;
}

// Throws Error unless the folder of --extract can be written without replacing an input.
void CheckExtractFolder(const Path& target, const Path& golden, const ModelOptions& options) {
  if (IsFile(options.extract))
    Fail("{}: is a file, but --extract needs a folder; choose another name", options.extract.native());
  CheckOutputFolder(options.extract);
  std::vector<Path> inputs = {target, golden};
  for (const std::string& files : options.input_data) {
    inputs.emplace_back(files);
    for (const std::string_view file : ListItems(files, ',')) inputs.emplace_back(file);
  }
  for (const Path& input : inputs) {
    std::error_code absent;
    // Either a link or what it points to may have one of our names.
    for (const std::string name : {input.filename(), std::filesystem::canonical(input, absent).filename()}) {
      const bool ours =
          name == "target.onnx" || name == "golden.onnx" || (name.starts_with("input_") && name.ends_with(".npy"));
      if (ours && std::filesystem::equivalent(input, options.extract / name, absent))
        Fail("{}: is one of the inputs, and --extract would replace it; give another folder", input.native());
    }
  }
}

// Saves the region that makes a paired tensor as target.onnx, the golden's as golden.onnx, both with their weights, and
// what the golden's was fed as input_<i>.npy. Returns the command that compares the two. Throws Error.
std::string ExtractRegion(const PairedGraphs& graphs, const std::string& tensor, const Path& folder) {
  const Recording& target = graphs.target();
  const Recording& golden = graphs.golden();
  const std::string& golden_tensor = graphs.partners().at(tensor);
  // The small models take plain numbers, since codes would lose their scales. Each of the golden's has one partner.
  NamePairs back;
  for (const auto& [own, other] : graphs.partners()) {
    const bool plain = target.GridOfCodes(own) == nullptr && golden.GridOfCodes(other) == nullptr;
    const bool fits = target.Stored(own).shape == golden.Stored(other).shape;
    if (plain && fits && (other != golden_tensor || graphs.IsCertain(own)) && own != tensor)
      back.try_emplace(other, own);
  }
  const auto given = [&](const std::string& own) {
    const auto partner = graphs.partners().find(own);
    return partner != graphs.partners().end() && back.contains(partner->second) && target.GridOfCodes(own) == nullptr;
  };
  OnnxRegion ours = CutRegion(target.graph(), {tensor}, given);
  OnnxRegion theirs =
      CutRegion(golden.graph(), {golden_tensor}, [&](const std::string& name) { return back.contains(name); });

  // Both get the same inputs in the same order, even those that only one of them reads.
  std::vector<std::string> golden_inputs;
  RegionLayout own_layout{.self_contained = true};
  RegionLayout golden_layout{.self_contained = true};
  for (const std::string& input : ours.inputs) {
    const auto partner = graphs.partners().find(input);
    const bool is_new = partner != graphs.partners().end() && !golden_layout.ports.contains(partner->second);
    golden_inputs.push_back(is_new ? partner->second : Format("unused_{}", golden_inputs.size()));
    golden_layout.ports[golden_inputs.back()] =
        PortOf(golden_inputs.back(), is_new ? golden.Stored(partner->second) : target.Stored(input));
  }
  for (const std::string& input : theirs.inputs) {
    if (!golden_layout.ports.try_emplace(input, PortOf(input, golden.Stored(input))).second) continue;
    golden_inputs.push_back(input);
    ours.inputs.push_back(Format("unused_{}", ours.inputs.size()));
    own_layout.ports[ours.inputs.back()] = PortOf(ours.inputs.back(), golden.Stored(input));
  }
  theirs.inputs = golden_inputs;
  own_layout.ports[tensor] = PortOf(tensor, target.Stored(tensor));
  golden_layout.ports[golden_tensor] = PortOf(golden_tensor, golden.Stored(golden_tensor));

  // Should writing fail, no model of an earlier command may stay beside the new inputs.
  std::error_code absent;
  for (const char* name : {"target.onnx", "golden.onnx"}) std::filesystem::remove(folder / name, absent);
  std::string files;
  for (size_t i = 0; i < ours.inputs.size(); ++i) {
    const std::string& input = ours.inputs[i];
    const bool is_read = !own_layout.ports.contains(input);
    if (is_read) own_layout.ports[input] = PortOf(input, target.Stored(input));
    const TensorPtr values = !is_read ? golden.Numbers(theirs.inputs[i])
                             : graphs.partners().contains(input)
                                 ? target.Encoded(input, golden.Numbers(graphs.partners().at(input)))
                                 : target.Numbers(input);
    const Path file = folder / Format("input_{}.npy", i);
    WriteNpy(*values, file);
    files += (files.empty() ? " --input-data " : ",") + ShellWord(file.native());
  }
  WriteRegion(target.model(), ours, own_layout, folder / "target.onnx");
  try {
    WriteRegion(golden.model(), theirs, golden_layout, folder / "golden.onnx");
  } catch (...) {
    std::filesystem::remove(folder / "target.onnx", absent);
    throw;
  }
  return Format("opdiff {} {}{}", ShellWord((folder / "target.onnx").native()),
                ShellWord((folder / "golden.onnx").native()), files);
}

// With fewer of the golden's tensors paired, regions are too large to show a small fault.
constexpr double kLeastPairedShare = 0.25;

constexpr std::string_view kSaturation =
    "if it is an int8 kernel, it may saturate, as on x86 without VNNI: quantize with reduce_range";

bool MultipliesCodes(std::string_view type) {
  const std::string_view family = FamilyOf(type);
  return (family == "Conv" || family == "MatMul") &&
         (type.starts_with('Q') || Contains(type, "Integer") || Contains(type, "Quantize"));
}

std::vector<std::string> DistinctNames(const std::vector<OnnxPort>& ports) {
  std::vector<std::string> names;
  for (const OnnxPort& port : ports) {
    if (std::ranges::find(names, port.name) == names.end()) names.push_back(port.name);
  }
  return names;
}

bool UsesFloat16(const OnnxGraph& graph) {
  const int32_t float16 = OnnxType::Of(DType::kFloat16)->number;
  const auto is_float16 = [&](const auto& typed) { return typed.type.number == float16; };
  return std::ranges::any_of(graph.inputs, is_float16) || std::ranges::any_of(graph.weights, is_float16) ||
         std::ranges::any_of(graph.nodes, [&](const OnnxNode& node) {
           return node.type == "Cast" && node.Integer("to", 0) == float16;
         });
}

bool SameNodes(const OnnxGraph& a, const OnnxGraph& b) {
  const auto types = [](const OnnxGraph& graph) {
    std::multiset<std::string> all;
    for (const OnnxNode& node : graph.nodes) {
      if (!node.constant) all.insert(node.domain + node.type);
    }
    return all;
  };
  return types(a) == types(b);
}

OnnxModel ReadUsedNodes(const Path& path) {
  OnnxModel model = ReadOnnx(path);
  DropUnusedNodes(model.graph);
  return model;
}

// The model itself, if it has no function. The runtime inlines those even when it does not optimize.
const OnnxModel& Inlined(const OnnxModel& model, OnnxRuntime& runtime, std::optional<OnnxModel>& saved) {
  if (!model.has_functions) return model;
  if (!saved) saved = Optimized(model, Optimization::kNone, runtime);
  if (saved) return *saved;
  throw Rejected(
      Format("{}: ONNX Runtime cannot save it with its functions inlined, so what they hold could not be "
             "compared; inline them with onnx.inliner",
             model.path.native()));
}

// Whether each free axis of the inputs has more than one size among the samples.
bool VariesFreeAxes(const ModelInputs& inputs, const Samples& samples) {
  for (size_t input = 0; input < inputs.specs.size(); ++input) {
    const InputSpec& spec = inputs.specs[input];
    const Shape& first = samples.items[0].feeds[input].tensor->shape();
    for (size_t axis = 0; axis < first.size(); ++axis) {
      const auto varies = [&](const Sample& sample) {
        const Shape& shape = sample.feeds[input].tensor->shape();
        return axis >= shape.size() || shape[axis] != first[axis];
      };
      if ((spec.any_rank || spec.axes[axis].size < 0) && std::ranges::none_of(samples.items, varies)) return false;
    }
  }
  return true;
}

}  // namespace

OnnxPair::OnnxPair(const Path& target, const Path& golden, const ModelOptions& options, const Settings& settings,
                   WorkerPool& pool)
    : ModelPair(golden),
      options_(options),
      settings_(settings),
      pool_(pool),
      level_(options.optimization.empty() ? Optimization::kAll : ParseOptimization(options.optimization)),
      target_(ReadUsedNodes(target)),
      golden_(ReadUsedNodes(golden)),
      golden_inputs_(InputsOf(golden_)),
      samples_(MakeSamples(Reconciled(InputsOf(target_), golden_inputs_), options)),
      target_runtime_(options.target_provider),
      golden_runtime_(options.golden_provider) {
  quality_ = {.seed = samples_.seed, .notes = samples_.notes};
  if (!options.extract.empty()) CheckExtractFolder(target, golden, options);
  AdaptSample(samples_.items[0], golden_inputs_);
  gaps_ = FrozenAxisGaps(InputsOf(target_), golden_inputs_, options);
  PairPorts();
  golden_runtime_.Provider();
  if (target_runtime_.OnCpu() && UsesFloat16(target_.graph)) {
    // Its optimized graph would compute in float32 under other names, and so hide every overflow.
    tried_optimizing_ = true;
    quality_.notes.emplace_back(
        "The CPU provider computes most float16 in float32, so a device will be further off; --target-provider chooses "
        "one.");
  }
}

std::vector<std::string> OnnxPair::gaps() const {
  std::vector<std::string> gaps = ModelPair::gaps();
  if (unreached_) AddMessages(UnreachedGaps(*unreached_, target_.path), gaps);
  return gaps;
}

void OnnxPair::PairPorts() {
  const std::vector<std::string> inputs = DistinctNames(target_.graph.inputs);
  const std::vector<std::optional<size_t>> fed_by = PairInputs(inputs, golden_inputs_);
  for (size_t i = 0; i < fed_by.size(); ++i) {
    if (fed_by[i]) certain_[inputs[*fed_by[i]]] = golden_inputs_.specs[i].name;
  }
  std::vector<std::string> ours = DistinctNames(target_.graph.outputs);
  std::vector<std::string> theirs = DistinctNames(golden_.graph.outputs);
  std::erase_if(ours, [&](const std::string& name) {
    if (std::erase(theirs, name) == 0) return false;
    certain_.try_emplace(name, name);
    return true;
  });
  // Any others are left to the edges and the values.
  if (ours.size() == 1 && theirs.size() == 1 && target_.graph.outputs.size() == 1)
    certain_.try_emplace(ours[0], theirs[0]);
}

void OnnxPair::Optimize() {
  if (std::exchange(tried_optimizing_, true) || level_ == Optimization::kNone) return;
  // The last level only changes layouts, which leaves little to pair. Unless it is asked for, the untouched run checks
  // it.
  optimized_ = Optimized(target_, options_.optimization.empty() ? Optimization::kExtended : level_, target_runtime_);
  if (!optimized_) {
    quality_.notes.emplace_back(
        "The runtime cannot save its optimized graph, so the target's nodes ran as they are written.");
  } else if (SameNodes(optimized_->graph, target_.graph)) {
    optimized_.reset();
  }
}

Recording OnnxPair::RecordOptimized(const StoredValues& inputs) {
  try {
    if (optimized_) return {*optimized_, RecordTensors(*optimized_, inputs, target_runtime_)};
  } catch (const Rejected&) {
    optimized_.reset();
    quality_.notes.emplace_back(
        "The runtime cannot run its optimized graph in parts, so the target's nodes ran as they are written.");
  }
  return {target_, RecordTensors(target_, inputs, target_runtime_)};
}

std::unique_ptr<Inspection> OnnxPair::Inspect(Recording target, const Recording& golden) {
  return std::make_unique<Inspection>(std::move(target), golden, certain_, settings_, target_runtime_, pool_);
}

// A fault that the file has too is better shown in the file's own, smaller nodes.
std::unique_ptr<Inspection> OnnxPair::Refine(std::unique_ptr<Inspection> optimized, const StoredValues& inputs,
                                             const StoredValues& untouched) {
  const std::optional<std::string> failure = optimized->FirstFailure();
  if (!failure && optimized->PairedShare() >= kLeastPairedShare) return optimized;
  std::unique_ptr<Inspection> written =
      Inspect({target_, RecordTensors(target_, inputs, target_runtime_)}, optimized->graphs().golden());
  if (!failure || written->FirstFailure()) return written;
  if (std::ranges::none_of(written->MeasureUntouched(untouched, level_, pool_), &UntouchedOutput::Unexplained)) {
    warnings_.push_back(
        Format("{}: in the runtime's optimized graph this node is further off than expected, but not in the file, and "
               "the outputs are little worse for it; {}",
               *failure, kSaturation));
    return written;
  }
  warnings_.push_back(
      Format("{}: is right as it is written, so the runtime's optimizer or one of its fused kernels is at "
             "fault; the names above are those of the optimized graph",
             target_.path.native()));
  return optimized;
}

void OnnxPair::NoteUnpairedOutputs(const PairedGraphs& graphs) {
  std::vector<std::string> ours;
  std::vector<std::string> theirs = DistinctNames(golden_.graph.outputs);
  for (const std::string& name : DistinctNames(target_.graph.outputs)) {
    const auto partner = graphs.partners().find(name);
    partner == graphs.partners().end() ? ours.push_back(name) : void(std::erase(theirs, partner->second));
  }
  for (const auto& [model, names] : {std::pair(&target_, &ours), std::pair(&golden_, &theirs)}) {
    if (names->empty()) continue;
    gaps_.push_back(
        Format("{}: the other model has no output to compare with {}; export both with the same outputs, as tensors",
               model->path.native(), Listed(*names)));
  }
}

// Outputs that were renamed pair by their values, but a caller can only go by their places.
void OnnxPair::NoteSwappedOutputs(const PairedGraphs& graphs) {
  const std::vector<std::string> ours = DistinctNames(target_.graph.outputs);
  const std::vector<std::string> theirs = DistinctNames(golden_.graph.outputs);
  for (size_t place = 0; ours.size() == theirs.size() && place < ours.size(); ++place) {
    const auto partner = graphs.partners().find(ours[place]);
    if (partner == graphs.partners().end() || partner->second == ours[place] || partner->second == theirs[place])
      continue;
    if (std::ranges::find(theirs, partner->second) == theirs.end()) continue;
    return gaps_.push_back(
        Format("{}: its output {} holds the golden's {}, but stands in the place of {}; give the outputs the same "
               "names or the same order",
               target_.path.native(), ours[place], partner->second, theirs[place]));
  }
}

void OnnxPair::FollowUp(const Inspection& inspection, const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    if (!finding.differences.empty() || !MultipliesCodes(finding.op_type) || !target_runtime_.OnCpu()) continue;
    warnings_.push_back(Format("{}: no weight or attribute of it was found to differ; {}", finding.op, kSaturation));
  }
  if (!options_.extract.empty() && !findings.empty() && !std::exchange(extracted_, true)) {
    const Finding& first = findings[0];
    try {
      const std::string tensor = inspection.TensorOf(first.pair);
      if (!inspection.graphs().partners().contains(tensor)) Fail("{} has no partner in the golden", tensor);
      quality_.notes.push_back(Format("{} was saved with its inputs; to see its fault alone, run {}", first.op,
                                      ExtractRegion(inspection.graphs(), tensor, options_.extract)));
    } catch (const Error& error) {
      warnings_.push_back(Format("--extract saved no model: {}", error.what()));
    }
  }
  const std::optional<std::string> note = inspection.WatchingNote();
  if (note && !std::exchange(noted_watching_, true)) quality_.notes.push_back(*note);
}

Recording OnnxPair::RecordGolden(const OnnxModel& model, const Sample& sample) {
  const StoredValues inputs = StoreSample(AdaptSample(sample, golden_inputs_), golden_runtime_);
  return {model, RecordTensors(model, inputs, golden_runtime_)};
}

// The optimizer rewrites weights and attributes, and a function hides them, so this looks at the files' own nodes.
std::vector<Unreached> OnnxPair::SeekUnreached(const Inspection& inspection, const Sample& sample,
                                               const StoredValues& inputs) {
  const bool shapes_vary = VariesFreeAxes(Reconciled(InputsOf(target_), golden_inputs_), samples_);
  const auto find_in = [&](const Inspection& plain) {
    return FindUnreached(plain, shapes_vary, settings_, target_runtime_, pool_);
  };
  const OnnxModel& target = Inlined(target_, target_runtime_, inlined_target_);
  const OnnxModel& golden = Inlined(golden_, golden_runtime_, inlined_golden_);
  if (&inspection.graphs().target().model() == &target && &golden == &golden_) return find_in(inspection);
  const Recording theirs = &golden == &golden_ ? inspection.graphs().golden() : RecordGolden(golden, sample);
  return find_in(*Inspect({target, RecordTensors(target, inputs, target_runtime_)}, theirs));
}

void OnnxPair::NoteUnreached(const Inspection& inspection, const Sample& sample, const StoredValues& inputs) {
  if (unreached_ && unreached_->empty()) return;
  std::vector<Unreached> found;
  if (const auto rejected = RejectionOf([&] { found = SeekUnreached(inspection, sample, inputs); })) {
    gaps_.emplace_back(rejected->what());
    return;
  }
  if (!unreached_) unreached_ = found;
  std::erase_if(*unreached_, [&](const Unreached& earlier) { return std::ranges::count(found, earlier) == 0; });
}

void OnnxPair::Run(const Sample& sample, const Visitor& visit) {
  const StoredValues inputs = StoreSample(sample, target_runtime_);
  StoredValues untouched;
  std::optional<Recording> target;
  std::optional<Recording> golden;
  const auto run_target = [&] {
    target_runtime_.Load(target_, level_);
    untouched = target_runtime_.Run(inputs, DistinctNames(target_.graph.outputs));
    Optimize();
    target.emplace(RecordOptimized(inputs));
  };
  const auto run_golden = [&] { golden.emplace(RecordGolden(golden_, sample)); };
  std::optional<Rejected> rejections[2];
  pool_.ForEach(2,
                [&](size_t side) { rejections[side] = side == 0 ? RejectionOf(run_target) : RejectionOf(run_golden); });
  if (sample.widened && rejections[1] && has_run_) return AddMessages({NarrowGoldenNote(golden_.path)}, quality_.notes);
  for (const std::optional<Rejected>& rejected : rejections) {
    if (rejected) throw Rejected(rejected->what());
  }
  has_run_ = true;
  std::unique_ptr<Inspection> inspection = Inspect(std::move(*target), *golden);
  if (optimized_) inspection = Refine(std::move(inspection), inputs, untouched);

  for (const UntouchedOutput& output : inspection->MeasureUntouched(untouched, level_, pool_))
    quality_.Add(output.untouched);
  for (const OnnxPort& output : golden_.graph.outputs) {
    if (golden->Stored(output.name).IsTensor()) NoteGoldenOutput(output.name, *golden->Numbers(output.name));
  }
  inspection->AddCosts(quality_);
  NoteUnpairedOutputs(inspection->graphs());
  NoteSwappedOutputs(inspection->graphs());
  for (std::string& note : inspection->HiddenNotes()) warnings_.push_back(std::move(note));
  inspection->runs().id.inputs = sample.label;
  const std::optional<std::vector<Finding>> findings = visit(inspection->runs(), inspection.get());
  if (!findings) return;
  FollowUp(*inspection, *findings);
  // A finding keeps the models from passing, and its own weights would only be listed again.
  findings->empty() ? NoteUnreached(*inspection, sample, inputs) : void(unreached_.emplace());
}

}  // namespace opdiff
