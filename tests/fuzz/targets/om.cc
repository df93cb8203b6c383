// An .om file, atc's JSON, or the protobuf graph of an .om file.
#include <array>

#include "formats/ascend/graph.h"
#include "fuzz/target.h"
#include "read/ascend/rules.h"

namespace opdiff::fuzz {
namespace {

std::string OmOf(std::string_view graph) {
  const std::array<uint32_t, 4> table = {1, 0, 0, static_cast<uint32_t>(graph.size())};
  std::string file = "IMOD";
  file.resize(256);
  return file.append(reinterpret_cast<const char*>(table.data()), sizeof(table)).append(graph);
}

void Parse(std::string_view input) {
  const bool whole = input.starts_with("IMOD") || input.starts_with("PICO") || input.starts_with('{');
  const ascend::CompiledModel model = ascend::ReadCompiledModel(WriteScratch("model.om", whole ? input : OmOf(input)));
  ascend::CompiledModelJson(model);
  ascend::MakeRules(model, std::nullopt);
}

const bool kRegistered = Register("om", {.parse = Parse, .is_protobuf = true});

}  // namespace
}  // namespace opdiff::fuzz
