#include "compat/offline/flags.h"

#include "base/fail.h"
#include "base/text.h"
#include "compat/given_flags.h"
#include "compat/msprobe/flags.h"
#include "compat/offline/commands.h"
#include "models/om/model.h"

namespace opdiff::msprobe {
namespace {

enum Syntax : uint8_t { kCompare = 1, kDump = 2, kBoth = kCompare | kDump };

constexpr Flag kFlags[] = {
    {"-m", "--mode", Takes::kValue, kCompare},
    {"-tp", "--target_path", Takes::kValue, kCompare},
    {"-gp", "--golden_path", Takes::kValue, kCompare},
    {"-ofs", "--onnx_fusion_switch", Takes::kValueOrEmpty, kBoth},
    {"", "--threads", Takes::kValue, kCompare},
    {"", "--model_path", Takes::kValue, kDump},
    {"-o", "--output_path", Takes::kOptionalValue, kBoth, kDefaultOutput},
    {"", "--input_data", Takes::kValueOrEmpty, kBoth},
    {"", "--input_shape", Takes::kValueOrEmpty, kBoth},
    {"", "--dym_shape_range", Takes::kValueOrEmpty, kBoth},
    {"", "--output_size", Takes::kValueOrEmpty, kBoth},
    {"", "--rank", Takes::kValueOrEmpty, kBoth},
    {"", "--seed", Takes::kValue, kBoth},
};

bool ParseSwitch(const Given& given, const std::string& word) {
  const std::string spaced = Format(" {} ", Lowercase(word));
  if (!Contains(word, " ") && Contains(" yes true t y 1 ", spaced)) return true;
  if (!Contains(word, " ") && Contains(" no false f n 0 ", spaced)) return false;
  Fail("{}: -ofs {} is neither true nor false; give one of those", given.command(), Printable(word, 40));
}

OfflineFlags SharedFlags(const Given& given, const Path& target, const Path& golden) {
  for (const Path& model : {target, golden}) {
    if (IsFolder(model)) {
      Fail("{}: is a folder, but {} runs .om and .onnx files; for dumps, use -m offline_data", model.native(),
           given.command());
    }
    if (!model.empty()) File(model.native()).Release();
  }
  OfflineFlags flags{target, golden, given.Find("--output_path").value_or(kDefaultOutput)};
  if (const auto files = given.Find("--input_data")) flags.models.input_data = {*files};
  flags.models.input_shape = given.Find("--input_shape").value_or("");
  flags.models.shape_range = given.Find("--dym_shape_range").value_or("");
  flags.models.output_size = given.Find("--output_size").value_or("");
  flags.models.seed = given.Number("--seed", 0);
  // Scripts spell out every default, whatever the model, so only another value is refused where it has no effect.
  const std::optional<int64_t> device = given.Number("--rank", 0, 255);
  if (IsOmFile(target) || IsOmFile(golden)) {
    flags.models.device = device;
  } else {
    given.Refuse({"--output_size"}, "has no effect without an .om");
    if (device != 0) given.Refuse({"--rank"}, "has no effect without an .om");
  }
  if (const auto word = given.Find("--onnx_fusion_switch")) flags.onnx_fusion = ParseSwitch(given, *word);
  if (flags.onnx_fusion == false && IsOmFile(golden.empty() ? target : golden))
    given.Refuse({"--onnx_fusion_switch"},
                 Format("has no effect with an .om{}", golden.empty() ? "" : " as the golden"));
  return flags;
}

}  // namespace

OfflineFlags ParseOfflineModel(std::span<const std::string> words) {
  const Given given("msprobe compare -m offline_model", {kFlags, kCompare}, words);
  const Path target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  OfflineFlags flags = SharedFlags(given, target, given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN"));
  flags.threads = given.Threads();
  return flags;
}

OfflineFlags ParseOfflineDump(std::span<const std::string> words) {
  const Given given("msprobe offline_dump", {kFlags, kDump}, words);
  return SharedFlags(given, given.Required("--model_path", "an .om or .onnx file"), {});
}

std::vector<std::string> MainArguments(const OfflineFlags& flags) {
  const ModelOptions& models = flags.models;
  std::vector<std::string> words = {flags.target, flags.golden};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  for (const std::string& files : models.input_data) add("--input-data", files);
  add("--input-shape", models.input_shape);
  add("--shape-range", models.shape_range);
  add("--output-size", models.output_size);
  add("--device", models.device ? std::to_string(*models.device) : "");
  add("--seed", models.seed ? std::to_string(*models.seed) : "");
  return words;
}

std::string WithOfflineFlags(std::string message) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {{"--input-data", "--input_data"},
                                                                          {"--input-shape", "--input_shape"},
                                                                          {"--shape-range", "--dym_shape_range"},
                                                                          {"--output-size", "--output_size"}};
  for (const auto& [ours, theirs] : kSpellings) {
    for (size_t at = message.find(ours); at != std::string::npos; at = message.find(ours, at))
      message.replace(at, ours.size(), theirs);
  }
  return message;
}

}  // namespace opdiff::msprobe
