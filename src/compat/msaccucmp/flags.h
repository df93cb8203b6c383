// The parser checks all that needs no input: numbers' ranges, and which flags need or exclude others.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/file.h"
#include "compat/given_flags.h"
#include "read/source.h"
#include "tensor/shape.h"

namespace opdiff::msaccucmp {

// The built-in metrics, by their numbers.
enum class Metric : uint8_t {
  kCosine,
  kMaxAbsoluteError,
  kAccumulatedRelativeError,
  kRelativeEuclideanDistance,
  kDivergence,
  kDeviation,
  kMeanAbsoluteError,
  kRootMeanSquareError,
  kMaxRelativeError,
  kMeanRelativeError,
};

// One column of metrics.
struct Algorithm {
  std::string title;
  std::optional<Metric> metric;  // Nothing for a user's script.
  Path script;
  std::vector<std::pair<std::string, std::string>> options;  // From -a.
};

// -i K or -o K.
struct TensorChoice {
  bool input = false;
  uint64_t index = 0;
};

// -r. Start and step are at least 1. Whether they fit the graph's ids is not checked yet.
struct IdRange {
  int64_t start = 1;
  std::optional<int64_t> end;  // At least `start`. Nothing for the largest id.
  int64_t step = 1;
};

// -op, and the flags that go with it.
struct SingleOp {
  std::string name;
  TensorChoice tensor;
  uint64_t top = 20;
  uint64_t rows_per_file = 1000000;
  bool every_element = true;  // False with --ignore_single_op_result.
};

struct CompareFlags {
  Path target;
  Path golden;
  Path output = ".";
  GraphPaths graphs;  // -f (a folder for a batch), -q and -cf.
  std::vector<Algorithm> algorithms;
  Path custom_scripts;              // -c, or empty.
  bool mapping = false;             // -map
  bool overflow_detection = false;  // Also set by -advisor.
  bool advisor = false;
  bool separate_slices = false;  // -ffts
  std::optional<IdRange> range;
  std::vector<int64_t> selected;  // -s: ascending, without repeats.
  uint64_t max_elements = 0;      // -max: 0 for all.
  bool post_process = false;      // -p 1
  std::optional<SingleOp> single_op;
  size_t threads = 0;
};

enum class FileType : uint8_t { kNpy, kBin, kMsnpy, kPt };

// Both `convert` and `msprobe parse` take these flags.
struct ConvertFlags {
  std::string dumps;  // -d as it was given: a file, a folder, or files between commas.
  Path output = ".";
  FileType type = FileType::kNpy;
  std::string format;  // -f as it was given, or empty. The next three come only with it.
  std::optional<Shape> shape;
  std::optional<TensorChoice> tensor;
  Path custom_scripts;
  size_t threads = 0;
};

struct OverflowFlags {
  Path dumps;
  Path output;
  size_t top = 1;
  size_t threads = 0;
};

struct FileCompareFlags {
  Path target;
  Path golden;
  Path output;
  size_t threads = 0;
};

// The monostate means that help was asked for.
using Command = std::variant<std::monostate, CompareFlags, ConvertFlags, OverflowFlags, FileCompareFlags>;

// Parses what follows "msaccucmp". Throws Error for a mistake.
Command ParseFlags(std::span<const std::string> arguments);

// The ten built-in ones.
std::vector<Algorithm> AllAlgorithms();

std::string_view Help();

// The three rule files. msprobe's flags for them have the same long names.
GraphPaths GraphsOf(const Given& given);

enum class Inputs : uint8_t { kFolders, kArrays, kHdf5 };

// Goes by the names, as msaccucmp does.
Inputs InputsOf(const Path& target, const Path& golden);

}  // namespace opdiff::msaccucmp
