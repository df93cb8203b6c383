#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"
#include "compat/msaccucmp/flags.h"

namespace opdiff::msprobe {

// The version of msprobe whose columns, row names and rules a table follows.
enum class Edition : uint8_t { k1, k8, k26 };

// Where the files go without -o, and after a bare one.
inline constexpr char kDefaultOutput[] = "output";

struct CompareFlags {
  Path target;
  Path golden;
  Path output = kDefaultOutput;
  size_t threads = 0;

  bool fuzzy = false;
  // Nothing without the flag; an empty path where the flag came without a file.
  std::optional<Path> data_mapping;
  std::optional<Path> cell_mapping;
  std::optional<Path> api_mapping;
  std::optional<Path> layer_mapping;
  bool diff_analyze = false;
  Path right_matmul;  // Empty without the flag.

  std::string suffix;  // Follows "compare_result" in the files' names. Only Python's callers give one.
  bool xlsx = false;
  bool tensor_log = false;
  // Only the older command line changes these.
  Edition edition = Edition::k26;
  bool stack_column = true;
  Path stack_file;  // Empty for the one beside the target.
  bool advisor = false;
  bool highlight = false;
  std::vector<std::string> warnings;  // About compare.json, and flags without effect.
};

struct MergeFlags {
  Path input;
  Path output;
  Path config;
};

// Of `compare -m offline_model` or `offline_dump`, which have a parser of their own.
struct OfflineWords {
  std::vector<std::string> words;
  bool only_dump = false;
};

struct VersionRequest {};

// The monostate means that help was asked for. msaccucmp's flags stand for `compare -m offline_data` and `parse`.
using Command = std::variant<std::monostate, VersionRequest, CompareFlags, MergeFlags, msaccucmp::CompareFlags,
                             msaccucmp::ConvertFlags, OfflineWords>;

// Parses what follows "msprobe". Throws Error for a mistake, and for any command or flag of msprobe's that is not
// built.
Command ParseFlags(std::span<const std::string> arguments);

std::string_view Help();
// What -V prints.
std::string VersionText();

}  // namespace opdiff::msprobe
