#include "read/tensors/model.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "formats/quantized/schemes.h"
#include "formats/text/json_members.h"
#include "formats/text/metadata.h"
#include "run/saved.h"

namespace opdiff {
namespace {

// Older GPTQ and AWQ models have their quantizer's settings in a file of their own.
void ReadConfig(const Path& folder, SavedModel& model) {
  for (const auto& [name, prefix] :
       {std::pair("quantize_config.json", "quantization_config."),
        std::pair("quant_config.json", "quantization_config."), std::pair("config.json", "")}) {
    if (!IsFile(folder / name)) continue;
    if (const auto fault = ReadMetadata(File(folder / name), model.metadata, prefix))
      model.gaps.push_back(Format("{}: {}; copy or save it again", (folder / name).native(), fault->what));
  }
}

// msModelSlim lists the kind of each tensor. Its other kinds pack their codes under the same names.
std::string OtherModelSlimKind(const Path& folder) {
  std::string other;
  const auto note = [&](const JsonNode& member) {
    if (member.key.ends_with(".weight") && member.Is(JsonType::kString) && member.leaf.text != "FLOAT" &&
        !member.leaf.text.starts_with("W8A"))
      other = member.leaf.text;
  };
  if (const Path path = folder / "quant_model_description.json"; IsFile(path)) ReadJsonMembers(File(path), {note});
  return other;
}

void ReadGgufParts(const Path& place, std::span<TensorFile* const> files, SavedModel& model) {
  for (const TensorFile* file : files) model.metadata.insert(file->metadata.begin(), file->metadata.end());
  const int64_t parts = ParseCount(Lookup(model.metadata, "split.count")).value_or(0);
  if (std::ssize(files) >= parts) return;
  model.gaps.push_back(Format(
      "{}: has only {} of the {} parts of a GGUF model; keep all in one folder, under the names that they were given",
      place.native(), files.size(), parts));
}

}  // namespace

SavedModel ReadModel(const Path& place, std::span<TensorFile* const> files) {
  SavedModel model;
  ReadGgufParts(place, files, model);
  const auto has_weights = [](const TensorFile* file) {
    return std::ranges::any_of(file->tensors, NamesWeight, &NamedTensor::key);
  };
  if (!model.metadata.empty() || std::ranges::none_of(files, has_weights)) return model;
  try {
    // A file of weights may lie beside the configuration of anything, unless it is in the format of transformers.
    const Path folder = IsFolder(place) ? place : place.parent_path();
    const bool has_config = IsFolder(place) || place.extension() == ".safetensors";
    if (has_config) ReadConfig(folder, model);
    const std::string kind = has_config ? OtherModelSlimKind(folder) : "";
    const std::vector<std::string> notes =
        kind.empty() ? JoinQuantizedParts(files, model.metadata)
                     : std::vector{Format("has weights of msModelSlim's kind {}, which opdiff does not decode",
                                          Printable(kind, 100))};
    for (const std::string& note : notes)
      model.warnings.push_back(Format(
          "{}: {}, so its tensors are taken as they are stored; to compare it with a float model, dequantize it first",
          place.native(), note));
  } catch (const Error& error) {
    model.gaps.emplace_back(error.what());
  }
  return model;
}

}  // namespace opdiff
