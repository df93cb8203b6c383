#include "compat/flags.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "base/worker_pool.h"

namespace opdiff::msprobe {
namespace {

enum class Use : uint8_t { kTarget, kGolden, kOutput, kMode, kThreads, kNotBuilt };

struct Flag {
  std::string_view short_name;
  std::string_view long_name;
  Use use = Use::kNotBuilt;
};

constexpr Flag kFlags[] = {
    {"-tp", "--target_path", Use::kTarget},
    {"-gp", "--golden_path", Use::kGolden},
    {"-o", "--output_path", Use::kOutput},
    {"-m", "--mode", Use::kMode},
    {"", "--threads", Use::kThreads},
    {"-fm", "--fuzzy_match"},
    {"-dm", "--data_mapping"},
    {"-cm", "--cell_mapping"},
    {"-am", "--api_mapping"},
    {"-lm", "--layer_mapping"},
    {"-da", "--diff_analyze"},
    {"-tensor_log", "--is_print_compare_log"},
    {"-i", "--input_path"},
    {"-f", "--framework"},
    {"-s", "--stack_mode"},
    {"-c", "--compare_only"},
    {"-hl", "--highlight"},
    {"", "--xlsx"},
    {"", "--rank"},
    {"", "--step"},
    {"", "--consistent_check"},
    {"", "--backend"},
};

// Like Python's argparse, this accepts the start of a long name where only one flag has it.
const Flag& FindFlag(std::string_view name) {
  std::vector<const Flag*> started;
  for (const Flag& flag : kFlags) {
    if (!name.empty() && (name == flag.short_name || name == flag.long_name)) return flag;
    if (name.size() > 2 && name.starts_with("--") && flag.long_name.starts_with(name)) started.push_back(&flag);
  }
  if (started.size() != 1) Fail("msprobe compare: unknown argument '{}'; see opdiff msprobe --help", name);
  return *started[0];
}

void Apply(Use use, const std::string& value, CompareFlags& flags) {
  if (use == Use::kTarget) flags.target = value;
  if (use == Use::kGolden) flags.golden = value;
  if (use == Use::kOutput) flags.output = value;
  if (use == Use::kMode && value != "auto") {
    Fail("msprobe compare: -m {} is not supported; only -m auto, for PyTorch and MindSpore dumps, is", value);
  }
  if (use == Use::kThreads) {
    const std::optional<int64_t> threads = ParseCount(value);
    if (!threads || *threads < 1 || *threads > static_cast<int64_t>(kMaxThreads)) {
      Fail("msprobe compare: --threads {} is not a number from 1 to {}", value, kMaxThreads);
    }
    flags.threads = static_cast<size_t>(*threads);
  }
}

}  // namespace

std::optional<CompareFlags> ParseFlags(std::span<const std::string> arguments) {
  if (std::any_of(arguments.begin(), arguments.end(),
                  [](const auto& word) { return word == "-h" || word == "--help"; })) {
    return std::nullopt;
  }
  if (arguments.empty()) Fail("msprobe: a command is missing; try: msprobe compare -tp TARGET -gp GOLDEN -o DIR");
  if (arguments[0] != "compare") {
    Fail("msprobe: {} is not supported; opdiff offers: msprobe compare -tp TARGET -gp GOLDEN -o DIR", arguments[0]);
  }
  CompareFlags flags;
  for (size_t next = 1; next < arguments.size();) {
    const std::string& word = arguments[next++];
    const size_t equals = word.starts_with('-') ? word.find('=') : std::string::npos;
    const std::string name = word.substr(0, equals);
    const Flag& flag = FindFlag(name);
    if (flag.use == Use::kNotBuilt) {
      Fail("msprobe compare: {}{} is not supported; leave it out, or use msprobe itself for this", name,
           name == flag.long_name ? "" : Format(" ({})", flag.long_name));
    }
    if (equals == std::string::npos && (next == arguments.size() || arguments[next].starts_with('-'))) {
      Fail("msprobe compare: {} needs a value after it", name);
    }
    Apply(flag.use, equals == std::string::npos ? arguments[next++] : word.substr(equals + 1), flags);
  }
  if (flags.target.empty() || flags.golden.empty()) {
    Fail("msprobe compare: {} is missing; give both -tp TARGET and -gp GOLDEN", flags.target.empty() ? "-tp" : "-gp");
  }
  return flags;
}

std::string_view Help() {
  return R"(Write msprobe's comparison table for two PyTorch or MindSpore dumps.

Usage: opdiff msprobe compare -tp TARGET -gp GOLDEN [-o DIR]

  -tp, --target_path PATH   The dump under test: its root, a step, a rank folder or the JSON file
  -gp, --golden_path PATH   The dump that is trusted
  -o,  --output_path DIR    Where the tables go (default: output)
  -m,  --mode auto          The only mode
       --threads N          Default: all cores

Exit status: 0 if the comparison ran, whatever it found; 1 if any of it failed.

Example:
  opdiff msprobe compare -tp npu_dump/step0 -gp gpu_dump/step0 -o out

Started through a link named msprobe, opdiff acts as this command.
)";
}

}  // namespace opdiff::msprobe
