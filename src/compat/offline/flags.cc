#include "compat/offline/flags.h"

#include "base/fail.h"
#include "base/text.h"
#include "compat/given_flags.h"
#include "compat/offline/commands.h"
#include "models/om/model.h"

namespace opdiff::msprobe {
namespace {

enum Syntax : uint8_t { kCompare = 1, kDump = 2, kBoth = kCompare | kDump };

constexpr Flag kFlags[] = {
    {"-m", "--mode", Takes::kValue, kCompare},
    {"-tp", "--target_path", Takes::kValue, kCompare},
    {"-gp", "--golden_path", Takes::kValue, kCompare},
    {"-ofs", "--onnx_fusion_switch", Takes::kValue, kCompare},
    {"", "--threads", Takes::kValue, kCompare},
    {"", "--model_path", Takes::kValue, kDump},
    {"-o", "--output_path", Takes::kValue, kBoth},
    {"", "--input_data", Takes::kValue, kBoth},
    {"", "--input_shape", Takes::kValue, kBoth},
    {"", "--dym_shape_range", Takes::kValue, kBoth},
    {"", "--output_size", Takes::kValue, kBoth},
    {"", "--rank", Takes::kValue, kBoth},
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
  if (!IsOmFile(target) && !IsOmFile(golden)) given.Refuse({"--rank", "--output_size"}, "has no effect without an .om");
  OfflineFlags flags{target, golden, given.Find("--output_path").value_or("output")};
  if (const auto files = given.Find("--input_data")) flags.models.input_data = {*files};
  flags.models.input_shape = given.Find("--input_shape").value_or("");
  flags.models.shape_range = given.Find("--dym_shape_range").value_or("");
  flags.models.output_size = given.Find("--output_size").value_or("");
  flags.models.device = given.Number("--rank", 0, 255);
  flags.models.seed = given.Number("--seed", 0);
  return flags;
}

}  // namespace

OfflineFlags ParseOfflineModel(std::span<const std::string> words) {
  const Given given("msprobe compare -m offline_model", {kFlags, kCompare}, words);
  const Path target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  OfflineFlags flags = SharedFlags(given, target, given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN"));
  if (IsOmFile(flags.golden)) given.Refuse({"--onnx_fusion_switch"}, "has no effect with an .om as the golden");
  if (const auto word = given.Find("--onnx_fusion_switch")) flags.onnx_fusion = ParseSwitch(given, *word);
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
