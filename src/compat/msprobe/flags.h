#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"
#include "compare/plan.h"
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
  Path right_matmul;    // Empty without the flag.
  std::string backend;  // Empty without --consistent_check.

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

inline constexpr std::string_view kNewestRelease = "26.2.0";

// The edition of the version that was given, or else of OPDIFF_MSPROBE_VERSION; nothing if neither is. Throws Error for
// a version whose tables opdiff does not write. `label` stands before a given one in that message.
std::optional<Edition> ChosenEdition(const std::optional<std::string>& given, std::string_view label);

// Whether OPDIFF_MSPROBE_FORMAT asks for XLSX. Throws Error if it names no format.
bool XlsxByDefault();

// What only 1.1 and 8.x can be asked.
struct OlderSwitches {
  bool stack_mode = false;
  bool advisor = true;
  bool highlight = false;
};

// Sets the flags to do as that older edition does. The paths must be set already.
void FollowOlderEdition(Edition edition, const OlderSwitches& switches, CompareFlags& flags);

// `compare` for dumps of compiled models: -m torchair, -m atb, or --rank for MindSpore's static graph.
struct KernelFlags {
  enum class Mode : uint8_t { kTorchAir, kAtb, kStaticGraph };

  Mode mode = Mode::kStaticGraph;
  Path target;
  Path golden;
  Path output;
  size_t threads = 0;
  // Only the static graph has these.
  Ranges ranks;
  Ranges steps;
  bool xlsx = false;
};

struct MergeFlags {
  Path input;
  Path output;
  Path config;
};

struct OverflowCheckFlags {
  Path input;
  Path output;
};

// `compare -m offline_model` and `offline_dump` parse their words themselves.
struct OfflineWords {
  std::vector<std::string> words;
  bool only_dump = false;
};

struct VersionRequest {};

// The monostate means that help was asked for. msaccucmp's flags stand for `compare -m offline_data` and `parse`.
using Command = std::variant<std::monostate, VersionRequest, CompareFlags, KernelFlags, MergeFlags, OverflowCheckFlags,
                             msaccucmp::CompareFlags, msaccucmp::ConvertFlags, OfflineWords>;

// Parses what follows "msprobe". Throws Error for a mistake, and for any command or flag of msprobe's that is not
// built.
Command ParseFlags(std::span<const std::string> arguments);

std::string_view Help();
// What -V prints.
std::string VersionText();

}  // namespace opdiff::msprobe
