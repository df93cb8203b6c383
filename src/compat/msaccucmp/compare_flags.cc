#include "compat/msaccucmp/compare_flags.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msaccucmp/custom_converters.h"

namespace opdiff::msaccucmp {
namespace {

IdRange RangeOf(const Given& given, const std::string& text) {
  const std::vector<std::string_view> parts = SplitTrimmed(text, ',');
  const auto number = [](std::string_view part) { return part.empty() ? 1 : ParseCount(part).value_or(0); };
  if (parts.size() == 3) {
    IdRange range{.start = number(parts[0]), .step = number(parts[2])};
    if (!parts[1].empty() && parts[1] != "-1") range.end = number(parts[1]);
    if (range.start >= 1 && range.step >= 1 && range.end.value_or(range.start) >= range.start) return range;
  }
  Fail("{}: -r {} is no range; give start,end,step with 1 <= start <= end and step >= 1, such as 1,-1,2",
       given.command(), text);
}

std::vector<int64_t> SelectionOf(const Given& given, const std::string& text) {
  std::set<int64_t> ids;
  for (const std::string_view part : SplitTrimmed(text, ',')) {
    const std::optional<int64_t> id = ParseCount(part);
    if (!id) Fail("{}: -s {} is no list of operators' ids; give numbers, such as 2,5,9", given.command(), text);
    ids.insert(*id);
  }
  return {ids.begin(), ids.end()};
}

SingleOp SingleOpOf(const Given& given, std::string name) {
  SingleOp op{.name = std::move(name),
              .tensor = TensorChoiceOf(given).value_or(TensorChoice()),
              .every_element = !given.Has("--ignore_single_op_result")};
  op.top = given.Number("--topn", 1, 10000).value_or(op.top);
  op.rows_per_file = given.Number("--max_line", 10000, 1000000).value_or(op.rows_per_file);
  return op;
}

void CheckInputs(const Given& given, Inputs inputs, bool post_process) {
  if (inputs != Inputs::kHdf5 && post_process) given.Refuse({"--post_process"}, "is only for two .h5 files");
  if (inputs == Inputs::kHdf5) given.Refuse({"--custom_script_path"}, "is not for two .h5 files");
  if (inputs == Inputs::kFolders) return;
  given.Refuse({"--fusion_rule_file", "--quant_fusion_rule_file", "--close_fusion_rule_file", "--op_name", "--mapping",
                "--range", "--select", "-advisor", "-overflow_detection", "-ffts"},
               "is only for two folders of dumps");
}

void CheckModes(const Given& given) {
  if (!given.Has("--fusion_rule_file")) {
    given.Refuse({"--range", "--select"}, "needs the graph of -f");
    if (!given.Has("--quant_fusion_rule_file")) given.Refuse({"--mapping"}, "needs the graph of -f or -q");
  }
  if (given.Has("--range")) given.Refuse({"--select", "-advisor"}, "does not go with -r");
  if (given.Has("--select")) given.Refuse({"-advisor"}, "does not go with -s");
  if (given.Has("--mapping")) {
    given.Refuse(
        {"--op_name", "--algorithm", "--custom_script_path", "--max_cmp_size", "-advisor", "-overflow_detection"},
        "does not go with -map, which computes nothing");
  }
  if (given.Has("--op_name")) {
    given.Refuse({"--range", "--select", "--algorithm", "--algorithm_options", "--max_cmp_size", "-advisor"},
                 "does not go with -op");
  } else {
    given.Refuse({"--output_tensor", "--input_tensor", "--topn", "--max_line", "--ignore_single_op_result"},
                 "needs -op");
  }
}

void CheckScripts(const Given& given, const CompareFlags& flags, Inputs inputs) {
  if (flags.custom_scripts.empty()) return;
  const bool converts = inputs == Inputs::kFolders && !LayoutScripts(flags.custom_scripts).empty();
  const auto is_script = [](const Algorithm& algorithm) { return !algorithm.metric; };
  if (converts || (!flags.single_op && std::ranges::any_of(flags.algorithms, is_script))) return;
  given.Refuse({"--custom_script_path"},
               flags.single_op ? "holds no format_convert/convert_FROM_to_TO.py, and -op runs no algorithm"
                               : "holds no algorithm/alg_NAME.py that -alg chose, and no layout script that applies");
}

}  // namespace

Inputs InputsOf(const Path& target, const Path& golden) {
  if (target.extension() != golden.extension() || IsFolder(target) || IsFolder(golden)) return Inputs::kFolders;
  if (target.extension() == ".npy") return Inputs::kArrays;
  return target.extension() == ".h5" ? Inputs::kHdf5 : Inputs::kFolders;
}

std::optional<TensorChoice> TensorChoiceOf(const Given& given) {
  const bool input = given.Has("--input_tensor");
  if (input) given.Refuse({"--output_tensor"}, "does not go with -i");
  const std::optional<int64_t> index = given.Number(input ? "--input_tensor" : "--output_tensor", 0);
  return index ? std::optional(TensorChoice{input, static_cast<uint64_t>(*index)}) : std::nullopt;
}

GraphPaths GraphsOf(const Given& given) {
  if (!given.Has("--fusion_rule_file")) {
    given.Refuse({"--close_fusion_rule_file"}, Format("needs the graph of {}", given.Spelling("--fusion_rule_file")));
  }
  if (given.Has("--quant_fusion_rule_file")) {
    given.Refuse({"--close_fusion_rule_file"},
                 Format("does not go with {}", given.Spelling("--quant_fusion_rule_file")));
  }
  return {.target = given.Find("--fusion_rule_file").value_or(""),
          .quantization = given.Find("--quant_fusion_rule_file").value_or(""),
          .golden = given.Find("--close_fusion_rule_file").value_or("")};
}

CompareFlags CompareFlagsOf(const Given& given) {
  CompareFlags flags{.target = given.Required("--my_dump_path", "both -m TARGET and -g GOLDEN"),
                     .golden = given.Required("--golden_dump_path", "both -m TARGET and -g GOLDEN"),
                     .output = given.Find("--output").value_or("."),
                     .custom_scripts = given.Find("--custom_script_path").value_or(""),
                     .mapping = given.Has("--mapping"),
                     .overflow_detection = given.Has("-overflow_detection") || given.Has("-advisor"),
                     .advisor = given.Has("-advisor"),
                     .separate_slices = given.Has("-ffts"),
                     .max_elements = static_cast<uint64_t>(given.Number("--max_cmp_size", 0).value_or(0)),
                     .post_process = given.Number("--post_process", 0, 1) == 1,
                     .threads = given.Threads()};
  const Inputs inputs = InputsOf(flags.target, flags.golden);
  CheckInputs(given, inputs, flags.post_process);
  CheckModes(given);
  flags.graphs = GraphsOf(given);
  flags.algorithms = AlgorithmsOf(given);
  if (const auto text = given.Find("--range")) flags.range = RangeOf(given, *text);
  if (const auto text = given.Find("--select")) flags.selected = SelectionOf(given, *text);
  if (const auto name = given.Find("--op_name")) flags.single_op = SingleOpOf(given, *name);
  CheckScripts(given, flags, inputs);
  return flags;
}

}  // namespace opdiff::msaccucmp
