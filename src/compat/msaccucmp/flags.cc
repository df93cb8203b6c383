#include "compat/msaccucmp/flags.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/user_scripts.h"

namespace opdiff::msaccucmp {
namespace {

// The titles are in the order of Metric.
constexpr std::string_view kTitles[] = {
    "CosineSimilarity",          "MaxAbsoluteError",  "AccumulatedRelativeError", "RelativeEuclideanDistance",
    "KullbackLeiblerDivergence", "StandardDeviation", "MeanAbsoluteError",        "RootMeanSquareError",
    "MaxRelativeError",          "MeanRelativeError",
};

Algorithm* Named(std::vector<Algorithm>& algorithms, std::string_view title) {
  const auto found = std::ranges::find(algorithms, title, &Algorithm::title);
  return found == algorithms.end() ? nullptr : &*found;
}

// A script with the name of a built-in metric takes its place.
void AddScripts(const Path& root, std::vector<Algorithm>& known) {
  constexpr std::string_view kPrefix = "alg_";
  const Path folder = root / "algorithm";
  for (const Path& file : IsFolder(folder) ? ListFolder(folder) : std::vector<Path>()) {
    const std::string stem = file.stem();
    if (file.extension() != ".py" || !stem.starts_with(kPrefix) || stem == kPrefix) continue;
    const Algorithm script{.title = stem.substr(kPrefix.size()), .script = file};
    Algorithm* same = Named(known, script.title);
    (same != nullptr ? *same : known.emplace_back()) = script;
  }
}

std::vector<Algorithm> Choose(const Given& given, std::vector<Algorithm> known) {
  const std::string text = given.Find("--algorithm").value_or("all");
  if (Lowercase(text) == "all") return known;
  std::vector<Algorithm> chosen;
  for (const std::string_view word : SplitTrimmed(text, ',')) {
    const int64_t number = ParseCount(word).value_or(INT64_MAX);
    const Algorithm* algorithm = number < std::ssize(kTitles) ? &known[number] : Named(known, word);
    if (algorithm == nullptr) {
      Fail(
          "{}: -alg '{}' names no algorithm; give all, numbers from 0 to 9, names such as {}, or the NAME of an "
          "algorithm/alg_NAME.py under -c",
          given.command(), word, kTitles[0]);
    }
    if (Named(chosen, algorithm->title) == nullptr) chosen.push_back(*algorithm);
  }
  return chosen;
}

// "Name:key=value,key=value;Other:key=value".
void AddOptions(const Given& given, const std::string& text, std::vector<Algorithm>& chosen) {
  for (const std::string_view entry : SplitTrimmed(text, ';')) {
    if (entry.empty()) continue;
    const size_t colon = std::min(entry.find(':'), entry.size());
    Algorithm* algorithm = Named(chosen, entry.substr(0, colon));
    if (algorithm == nullptr || algorithm->metric) {
      Fail("{}: -a names {}, which is no script that -c and -alg chose; the built-in metrics take no options",
           given.command(), entry.substr(0, colon));
    }
    for (const std::string_view option : SplitTrimmed(entry.substr(std::min(colon + 1, entry.size())), ',')) {
      const size_t equals = option.find('=');
      if (equals == 0 || equals == std::string::npos) {
        Fail("{}: -a has '{}' for an option; write \"Name:key=value,key=value;Other:key=value\"", given.command(),
             option);
      }
      algorithm->options.emplace_back(option.substr(0, equals), option.substr(equals + 1));
    }
  }
}

// Reads -alg, -c and -a. It lists the user's scripts, and runs none.
std::vector<Algorithm> AlgorithmsOf(const Given& given) {
  std::vector<Algorithm> known = AllAlgorithms();
  if (const auto root = given.Find("--custom_script_path")) AddScripts(*root, known);
  std::vector<Algorithm> chosen = Choose(given, std::move(known));
  if (const auto text = given.Find("--algorithm_options")) AddOptions(given, *text, chosen);
  return chosen;
}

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

// Reads -i or -o.
std::optional<TensorChoice> TensorChoiceOf(const Given& given) {
  const bool input = given.Has("--input_tensor");
  if (input) given.Refuse({"--output_tensor"}, "does not go with -i");
  const std::optional<int64_t> index = given.Number(input ? "--input_tensor" : "--output_tensor", 0);
  return index ? std::optional(TensorChoice{input, static_cast<uint64_t>(*index)}) : std::nullopt;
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

// The commands that have a flag, as bits.
enum Syntax : uint8_t { kCompare = 1, kConvert = 2, kOverflow = 4, kFileCompare = 8, kAll = 15 };

constexpr Flag kFlags[] = {
    {"-out", "--output", Takes::kValue, kAll},
    {"", "--threads", Takes::kValue, kAll},
    {"-m", "--my_dump_path", Takes::kValue, kCompare | kFileCompare},
    {"-g", "--golden_dump_path", Takes::kValue, kCompare | kFileCompare},
    {"-v", "--version", Takes::kValue, kCompare | kConvert},
    {"-c", "--custom_script_path", Takes::kValue, kCompare | kConvert},
    {"-o", "--output_tensor", Takes::kValue, kCompare | kConvert},
    {"-i", "--input_tensor", Takes::kValue, kCompare | kConvert},
    {"-f", "--fusion_rule_file", Takes::kValue, kCompare},
    {"-q", "--quant_fusion_rule_file", Takes::kValue, kCompare},
    {"-cf", "--close_fusion_rule_file", Takes::kValue, kCompare},
    {"-alg", "--algorithm", Takes::kWords, kCompare},
    {"-a", "--algorithm_options", Takes::kValue, kCompare},
    {"-map", "--mapping", Takes::kNothing, kCompare},
    {"", "-overflow_detection", Takes::kNothing, kCompare},
    {"", "-advisor", Takes::kNothing, kCompare},
    {"", "-ffts", Takes::kNothing, kCompare},
    {"-r", "--range", Takes::kValue, kCompare},
    {"-s", "--select", Takes::kValue, kCompare},
    {"-max", "--max_cmp_size", Takes::kValue, kCompare},
    {"-p", "--post_process", Takes::kValue, kCompare},
    {"-op", "--op_name", Takes::kValue, kCompare},
    {"-n", "--topn", Takes::kValue, kCompare},
    {"-ml", "--max_line", Takes::kValue, kCompare},
    {"", "--ignore_single_op_result", Takes::kNothing, kCompare},
    {"-d", "--dump_file", Takes::kValue, kConvert},
    {"-t", "--type", Takes::kValue, kConvert},
    {"-f", "--format", Takes::kValue, kConvert},
    {"-s", "--shape", Takes::kValue, kConvert},
    {"-d", "--dump_path", Takes::kValue, kOverflow},
    {"-n", "--top_n", Takes::kValue, kOverflow},
};

FileType TypeOf(const Given& given) {
  constexpr std::string_view kNames[] = {"npy", "bin", "msnpy", "pt"};
  const std::string name = given.Find("--type").value_or("npy");
  const auto* const found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) Fail("{}: -t {} names no type; give npy, bin, msnpy or pt", given.command(), name);
  return static_cast<FileType>(found - kNames);
}

Shape ShapeOf(const Given& given, const std::string& text) {
  Shape shape;
  for (const std::string_view part : SplitTrimmed(text, ',')) shape.push_back(ParseCount(part).value_or(0));
  if (CountElements(shape).value_or(0) == 0) {
    Fail("{}: -s {} is no shape; give sizes of 1 or more, such as 1,3,224,224", given.command(), text);
  }
  return shape;
}

ConvertFlags ConvertFlagsOf(const Given& given) {
  if (!given.Has("--format")) {
    given.Refuse({"--shape", "--output_tensor", "--input_tensor", "--custom_script_path"}, "needs the layout of -f");
  }
  ConvertFlags flags{.dumps = given.Required("--dump_file", "-d with a dump file or a folder of them"),
                     .output = given.Find("--output").value_or("."),
                     .type = TypeOf(given),
                     .format = given.Find("--format").value_or(""),
                     .tensor = TensorChoiceOf(given),
                     .custom_scripts = given.Find("--custom_script_path").value_or(""),
                     .threads = given.Threads()};
  if (const auto text = given.Find("--shape")) flags.shape = ShapeOf(given, *text);
  return flags;
}

OverflowFlags OverflowFlagsOf(const Given& given) {
  constexpr std::string_view kUsage = "both -d DIR and -out DIR";
  return {given.Required("--dump_path", kUsage), given.Required("--output", kUsage),
          static_cast<size_t>(given.Number("--top_n", 1, 5).value_or(1)), given.Threads()};
}

FileCompareFlags FileCompareFlagsOf(const Given& given) {
  constexpr std::string_view kUsage = "all of -m TARGET.npy -g GOLDEN.npy -out DIR";
  return {given.Required("--my_dump_path", kUsage), given.Required("--golden_dump_path", kUsage),
          given.Required("--output", kUsage), given.Threads()};
}

// argparse reads -n5 as -n 5. Only a number is taken so, or a misspelt -outt would be -o.
std::vector<std::string> WithNumbersApart(std::span<const std::string> arguments, const FlagSet& flags) {
  std::vector<std::string> words(arguments.begin(), arguments.end());
  for (std::string& word : words) {
    if (word.find_first_of("0123456789") == 2 && flags.Find(word.substr(0, 2)) != nullptr)
      word = Format("{}={}", word.substr(0, 2), word.substr(2));
  }
  return words;
}

}  // namespace

std::vector<Algorithm> AllAlgorithms() {
  std::vector<Algorithm> all;
  for (const std::string_view title : kTitles) all.push_back({std::string(title), static_cast<Metric>(all.size())});
  return all;
}

Inputs InputsOf(const Path& target, const Path& golden) {
  if (target.extension() != golden.extension() || IsFolder(target) || IsFolder(golden)) return Inputs::kFolders;
  if (target.extension() == ".npy") return Inputs::kArrays;
  return target.extension() == ".h5" ? Inputs::kHdf5 : Inputs::kFolders;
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

Command ParseFlags(std::span<const std::string> arguments) {
  if (AsksForHelp(arguments)) return {};
  if (arguments.empty()) Fail("msaccucmp: a command is missing; try: msaccucmp compare -m TARGET -g GOLDEN -out DIR");
  const std::string& command = arguments[0];
  const auto given = [&](Syntax syntax) {
    const FlagSet known{kFlags, syntax};
    Given flags("msaccucmp " + command, known, WithNumbersApart(arguments.subspan(1), known));
    // Each file says which version it is, so the number is only checked.
    flags.Number("--version", 1, 2);
    return flags;
  };
  if (command == "compare") return CompareFlagsOf(given(kCompare));
  if (command == "convert") return ConvertFlagsOf(given(kConvert));
  if (command == "overflow") return OverflowFlagsOf(given(kOverflow));
  if (command == "file_compare") return FileCompareFlagsOf(given(kFileCompare));
  Fail("msaccucmp: {} is no command; give compare, convert, overflow or file_compare", command);
}

std::string_view Help() {
  return R"(Do what msaccucmp.py does with Ascend operator dumps, without CANN.

Usage: opdiff msaccucmp compare -m TARGET -g GOLDEN [OPTIONS]
       opdiff msaccucmp convert -d PATH [OPTIONS]
       opdiff msaccucmp overflow -d DIR -out DIR [-n COUNT]
       opdiff msaccucmp file_compare -m TARGET.npy -g GOLDEN.npy -out DIR

  -out, --output DIR                   Where the results go (default: .)
        --threads N                    Default: all cores

compare takes two folders of dumps, two .npy files, or two PyTorch .h5 dumps:
  -m,   --my_dump_path PATH            The side under test
  -g,   --golden_dump_path PATH        The side that is trusted
  -f,   --fusion_rule_file PATH        The target's .om file or atc's JSON; a folder for a batch
  -q,   --quant_fusion_rule_file FILE  Maps a quantized model to its original
  -cf,  --close_fusion_rule_file FILE  The graph of a golden built with fusion off
  -alg, --algorithm LIST               all (the default), or numbers and names:
          0 CosineSimilarity           4 KullbackLeiblerDivergence  7 RootMeanSquareError
          1 MaxAbsoluteError           5 StandardDeviation          8 MaxRelativeError
          2 AccumulatedRelativeError   6 MeanAbsoluteError          9 MeanRelativeError
          3 RelativeEuclideanDistance
  -c,   --custom_script_path DIR       Run DIR/algorithm/alg_NAME.py, and layout scripts as convert does
  -a,   --algorithm_options TEXT       For those scripts: "NAME:key=value,key=value;OTHER:..."
  -max, --max_cmp_size N               Compare only each tensor's first N elements
  -r,   --range START,END,STEP         Only the operators with these ids
  -s,   --select ID,ID,...             Or with these
  -map, --mapping                      Only list which files pair
  -overflow_detection                  Add a column for float16 overflow
  -advisor                             Add that column, and write advisor_summary.txt
  -ffts                                Do not join manual FFTS+ slices
  -p,   --post_process 0|1             For .h5: set the rows with a cosine up to 0.95 apart
  -op,  --op_name NAME                 List the errors of one tensor of this operator:
    -o, --output_tensor K              This output (default: 0)
    -i, --input_tensor K               Or this input
    -n, --topn N                       How many of the largest, up to 10000 (default: 20)
    -ml, --max_line N                  Rows in each file, 10000 to 1000000 (the default)
    --ignore_single_op_result          Do not list every element

convert writes a dump's tensors as files:
  -d,   --dump_file PATH               A file, files between commas, or a folder
  -t,   --type npy|bin|msnpy|pt        Default: npy
  -f,   --format LAYOUT                Change the layout, as to NCHW; with it:
    -s, --shape 1,3,224,224            The shape in that layout
    -o K, -i K                         Only this output or input
    -c, --custom_script_path DIR       Run DIR/format_convert/convert_FROM_to_TO.py

overflow explains the earliest overflow records:
  -d,   --dump_path DIR                Searched at any depth
  -n,   --top_n COUNT                  From 1 (the default) to 5

Exit status: 0 if the command ran, whatever it found; 1 if it failed or compared nothing.

Example:
  opdiff msaccucmp compare -m npu_dump -g onnx_dump -f model.om -out out

Started through a link named msaccucmp or msaccucmp.py, opdiff acts as this command.
)";
}

}  // namespace opdiff::msaccucmp
