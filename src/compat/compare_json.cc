#include "compat/compare_json.h"

#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "formats/json_members.h"
#include "formats/unicode.h"

namespace opdiff::msprobe {
namespace {

constexpr std::string_view kExample = R"({"npu_path": "TARGET", "bench_path": "GOLDEN"})";

std::string ReadSmallText(const Path& path) {
  constexpr uint64_t kMaxBytes = 1 << 20;
  const File file(path);
  if (file.size_bytes() > kMaxBytes) {
    Fail("{}: is too large for a compare.json; -i takes a file such as {}", path.native(), kExample);
  }
  std::string text;
  ReadText(file, [&](std::string_view piece) { text += piece; });
  return text;
}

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
  const std::string word = Lowercase(member.leaf.text);
  if (IsUnset(member) || word == "false" || word == "0") return false;
  if (member.Is(JsonType::kBool) || word == "true" || word == "1") return true;
  Fail("{}: \"{}\" is neither true nor false; write one of these", file.native(), member.key);
}

void Apply(const Path& file, const JsonNode& member, CompareFlags& flags) {
  if (member.key == "npu_path" || member.key == "npu_json_path") {
    flags.target = PathIn(file, member);
  } else if (member.key == "bench_path" || member.key == "bench_json_path") {
    flags.golden = PathIn(file, member);
  } else if (member.key == "stack_path" || member.key == "stack_json_path") {
    flags.stack_file = PathIn(file, member);
  } else if (member.key == "is_print_compare_log") {
    flags.tensor_log = flags.tensor_log || SwitchIn(file, member);
  } else if (member.key != "rank_id" && member.key != "step_id" && member.key != "common") {
    flags.warnings.push_back(
        Format("{}: \"{}\" is ignored; the keys are npu_path, bench_path, stack_path and is_print_compare_log",
               file.native(), Printable(member.key, 80)));
  } else if (member.key == "common" ? SwitchIn(file, member) : !IsUnset(member)) {
    Fail("{}: \"{}\" is not supported; {}", file.native(), member.key,
         member.key == "common" ? "to compare folders of tensor files, run: opdiff TARGET GOLDEN"
                                : "it selects static-graph kernel dumps, so leave it out or use msprobe itself");
  }
}

}  // namespace

void ReadCompareJson(const Path& path, CompareFlags& flags) {
  std::set<std::string> keys;
  const auto visit = [&](const JsonNode& member) {
    if (!keys.emplace(member.key).second) {
      Fail("{}: \"{}\" is given twice; keep one", path.native(), Printable(member.key, 80));
    }
    Apply(path, member, flags);
  };
  if (const auto fault = ReadJsonMembers(MemorySource(path, ReadSmallText(path)), {.member = visit})) {
    Fail("{}: {}; write it as {}, with no comments and no comma at the end", path.native(), fault->what, kExample);
  }
  if (flags.target.empty() || flags.golden.empty()) {
    Fail("{}: \"{}\" is missing; -i takes a file such as {}", path.native(),
         flags.target.empty() ? "npu_path" : "bench_path", kExample);
  }
}

}  // namespace opdiff::msprobe
