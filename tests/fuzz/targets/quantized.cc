// A config.json, and then a safetensors file with the parts of quantized weights, or the JSON of its header.
#include "formats/quantized/schemes.h"
#include "formats/text/metadata.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const std::vector<std::string_view> pieces = Pieces(input);
  Metadata config;
  ReadMetadata(MemorySource("config.json", std::string(pieces.front())), config);
  const std::string_view last = pieces.back();
  std::string bytes = last.starts_with('{') ? WithLength(last) + Filler() : std::string(last);
  TensorFile file = ReadTensorFile(std::make_shared<MemorySource>("model", std::move(bytes)), Depth::kEverything);
  JoinQuantizedParts(std::array{&file}, config);
  Sample(file);
}

const bool kRegistered = Register("quantized", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
