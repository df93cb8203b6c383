// An ONNX model, whose external data is data.bin. All that makes its outputs is written again, as for a replay.
#include "formats/onnx/region.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  [[maybe_unused]] static const Path kData = WriteScratch("onnx/data.bin", Filler());
  const OnnxModel model = ReadOnnx(WriteScratch("onnx/model.onnx", input));
  for (const OnnxWeight& weight : model.graph.weights) Attempt([&] { Sample(*OpenWeight(weight)); });

  std::vector<std::string> outputs;
  outputs.reserve(model.graph.outputs.size());
  for (const OnnxPort& output : model.graph.outputs) outputs.push_back(output.name);
  RegionLayout layout;
  for (const OnnxPort& port : model.graph.inputs) layout.ports[port.name] = port;
  const OnnxRegion region = CutRegion(model.graph, outputs, [](const std::string&) { return false; });
  WriteRegion(model, region, layout, ScratchPath("region.onnx"));
}

const bool kRegistered = Register("onnx", {.parse = Parse, .is_protobuf = true});

}  // namespace
}  // namespace opdiff::fuzz
