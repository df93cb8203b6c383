#include "models/onnx/extract.h"

#include <algorithm>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/tensors/npy.h"

namespace opdiff {
namespace {

OnnxPort PortOf(const std::string& name, const StoredValue& value) {
  OnnxPort port{.name = name, .type = value.type, .axes = std::vector<OnnxPort::Axis>()};
  for (const int64_t size : value.shape) port.axes->push_back({.size = size});
  return port;
}

}  // namespace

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

}  // namespace opdiff
