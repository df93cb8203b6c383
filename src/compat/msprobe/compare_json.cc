#include "compat/msprobe/compare_json.h"

#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "formats/json_members.h"

#include "formats/yaml.h"

namespace opdiff::msprobe {
namespace {

constexpr std::string_view kExample = R"({"npu_path": "TARGET", "bench_path": "GOLDEN"})";

// Null, false, "" and [] are what templates hold for a key that is not used.
bool IsUnset(const JsonNode& member) {
  if (member.IsArray()) return member.descendants == 0;
  return member.Is(JsonType::kNull) || (member.Is(JsonType::kBool) && member.leaf.integer == 0) ||
         (member.Is(JsonType::kString) && member.leaf.text.empty());
}

Path PathIn(const Path& file, const JsonNode& member) {
  if (IsUnset(member)) return {};
  if (!member.Is(JsonType::kString) || Contains(member.leaf.text, {"\0", 1})) {
    Fail("{}: \"{}\" is not a path; give one path, in double quotes", file.native(), member.key);
  }
  return member.leaf.text;
}

bool SwitchIn(const Path& file, const JsonNode& member) {
  const std::string word = Keyword(member.leaf.text);
  if (IsUnset(member) || word == "false" || word == "0") return false;
  if (member.Is(JsonType::kBool) || word == "true" || word == "1") return true;
  Fail("{}: \"{}\" is neither true nor false; write one of these", file.native(), member.key);
}

void Apply(const Path& file, std::string_view key, const JsonNode& member, CompareFlags& flags) {
  if (key == "npu_path" || key == "npu_json_path") {
    flags.target = PathIn(file, member);
  } else if (key == "bench_path" || key == "bench_json_path") {
    flags.golden = PathIn(file, member);
  } else if (key == "stack_path" || key == "stack_json_path") {
    flags.stack_file = PathIn(file, member);
  } else if (key == "is_print_compare_log") {
    flags.tensor_log = flags.tensor_log || SwitchIn(file, member);
  } else if (key != "rank_id" && key != "step_id" && key != "common") {
    flags.warnings.push_back(
        Format("{}: \"{}\" is ignored; the keys are npu_path, bench_path, stack_path and is_print_compare_log",
               file.native(), Printable(member.key, 80)));
  } else if (key == "common" ? SwitchIn(file, member) : !IsUnset(member)) {
    Fail("{}: \"{}\" is not supported; {}", file.native(), member.key,
         key == "common" ? "to compare folders of tensor files, run: opdiff TARGET GOLDEN"
                         : "it selects static-graph kernel dumps, so leave it out or use msprobe itself");
  }
}

}  // namespace

void ReadCompareJson(const Path& path, CompareFlags& flags) {
  std::set<std::string> keys;
  const auto visit = [&](const JsonNode& member) {
    const std::string key = Keyword(member.key);
    if (!keys.insert(key).second) {
      Fail("{}: \"{}\" is given twice; keep one", path.native(), Printable(member.key, 80));
    }
    Apply(path, key, member, flags);
  };
  constexpr uint64_t kMaxBytes = 1 << 20;
  const File file(path);
  if (file.size_bytes() > kMaxBytes) {
    Fail("{}: is too large for a compare.json; -i takes a file such as {}", path.native(), kExample);
  }
  if (const auto fault = ReadJsonMembers(file, {.member = visit})) {
    Fail("{}: {}; write it as {}, with / in paths, no comments and no comma at the end", path.native(), fault->what,
         kExample);
  }
  if (flags.target.empty() || flags.golden.empty()) {
    Fail("{}: \"{}\" is missing; -i takes a file such as {}", path.native(),
         flags.target.empty() ? "npu_path" : "bench_path", kExample);
  }
}

}  // namespace opdiff::msprobe
