#include "compat/msaccucmp/flags.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msaccucmp/compare_flags.h"

namespace opdiff::msaccucmp {
namespace {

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

}  // namespace opdiff::msaccucmp
