#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compare/compare.h"

// Each option of a comparison is one row of a table. The command line and its help, the settings file, Python's keyword
// arguments and the invocation that is recorded in reports and parts all follow that table.
namespace opdiff {

struct OptionKind {
  enum Form : uint8_t { kSingle, kRepeated, kCommaList };

  std::string_view name;  // The Python package picks the check of an argument's type by it.
  Form form = kSingle;
};

// A comparison runs no model, two ONNX models, an .om against a golden that is or is not an .om too, or a PyTorch
// golden. A check has no golden, and an export is an ONNX model against a recording or saved outputs.
enum OptionUse : uint8_t {
  kForDumps = 1,
  kForOnnx = 2,
  kForOneOm = 4,
  kForTwoOms = 8,
  kForLockstep = 16,
  kForCheck = 32,
  kForExport = 64
};

// This holds the flag and any value of each option that is in effect.
using OptionWords = std::vector<std::vector<std::string>>;

struct Option {
  struct Group {
    std::string_view heading;  // It stands in --help.
    bool in_settings_file = false;
  };
  struct Access {
    void (*apply)(const Option&, std::string_view text, CompareOptions&);  // It throws Error for a bad value.
    void (*write)(const Option&, const CompareOptions&, OptionWords&);
  };

  std::string_view name;  // This is the key in a settings file, and the argument in Python.
  Group group;
  OptionKind kind;
  std::string_view placeholder;  // A switch has none.
  std::string_view help;
  int uses;  // The comparisons in which the option does something, as bits of OptionUse.
  Access access;
  std::string_view other_flag;

  std::string Flag() const;
};

std::span<const Option> Options();

// Applies the texts that were given for each name, on top of the settings file. Patterns add up, and any other value
// replaces the file's. Throws OptionError for a bad value, and Error for a bad file.
void ApplyOptions(const std::map<std::string, std::vector<std::string>>& given, CompareOptions& options);
void ApplySettingsFile(const Path& path, CompareOptions& options);
// Sets one limit, such as rel_l2, for the operators that match the pattern, or for all if that is empty.
void SetLimit(const std::string& pattern, std::string_view name, std::string_view text, CompareOptions& options);

enum class ModelKind : uint8_t { kNone, kOnnx, kOm, kTorch, kNoGolden, kExport };

// Throws Error if an option is given that would do nothing for a target of this kind.
void RefuseIdleOptions(const CompareOptions& options, ModelKind target);

// This is what was asked for, as the user would type it. Parts are told apart by it, so its text must not change.
struct Invocation {
  std::string target;
  std::string golden;
  OptionWords options;
};

Invocation InvocationOf(const CompareOptions& options);

}  // namespace opdiff
