#include "read/ascend/dump_name.h"

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace opdiff::ascend {
namespace {

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

constexpr size_t kDatedDigits = 16;

uint64_t Timestamp(std::string_view field) { return static_cast<uint64_t>(ParseCount(field).value_or(0)); }

std::optional<DumpKind> KindOfSuffix(std::string_view suffix) {
  if (suffix == "npy") return DumpKind::kNumpy;
  if (suffix == "pb") return DumpKind::kOriginalModel;
  if (suffix == "quant") return DumpKind::kQuantizedModel;
  return std::nullopt;
}

// Anything may follow the timestamp, but these words are those of a file that was made from a dump.
bool MarksAnotherFile(std::string_view field) {
  constexpr std::string_view kWords[] = {"input", "output",      "l1buffer", "space", "pt",
                                         "npz",   "safetensors", "csv",      "log"};
  return std::ranges::find(kWords, field) != std::end(kWords);
}

// One to three numbers lie between the name and the timestamp, and four may follow it. A clock that was never set
// gives fewer digits, and then only the count of the numbers tells.
size_t TimeField(const std::vector<std::string_view>& fields) {
  constexpr size_t kFirst = 3;
  constexpr size_t kLast = 5;
  constexpr size_t kFollowing = 4;
  size_t end = kFirst;
  for (; end < fields.size() && IsDigits(fields[end]); ++end) {
    if (end <= kLast && fields[end].size() == kDatedDigits) return end;
  }
  return std::min(end > kFirst + kFollowing ? end - kFollowing - 1 : end - 1, kLast);
}

std::optional<DumpName> ParseDeviceName(const std::vector<std::string_view>& fields) {
  constexpr int64_t kFftsPlus = 4;
  if (fields[1].empty() || !IsDigits(fields[2]) || !IsDigits(fields[3])) return std::nullopt;
  if (std::any_of(fields.begin() + 4, fields.end(), MarksAnotherFile)) return std::nullopt;
  const size_t time_field = TimeField(fields);
  const bool has_stream = time_field > 3;
  const std::optional<int64_t> task = ParseCount(fields[time_field - (has_stream ? 2 : 1)]);
  if (!task) return std::nullopt;
  DumpName name{.type = std::string(fields[0]),
                .name = std::string(fields[1]),
                .timestamp = Timestamp(fields[time_field]),
                .task = *task};
  if (has_stream) name.stream = ParseCount(fields[time_field - 1]);
  if (fields.size() > time_field + 4) {
    name.sliced = ParseCount(fields.end()[-4]) == kFftsPlus || fields.end()[-4] == "FFTSPLUS";
    name.context = ParseCount(fields.end()[-3]);
    name.thread = ParseCount(fields.end()[-2]).value_or(0);
  }
  return name;
}

}  // namespace

bool DumpName::IsDated() const { return std::to_string(timestamp).size() == kDatedDigits; }

std::optional<DumpName> ParseDumpName(std::string_view file_name) {
  const std::vector<std::string_view> fields = Split(file_name, '.');
  if (fields.size() < 4 || fields[0].empty()) return std::nullopt;
  const std::optional<DumpKind> kind = KindOfSuffix(fields.back());
  if (!kind) return ParseDeviceName(fields);
  const std::optional<int64_t> index = ParseCount(fields[1]);
  if (fields.size() != 4 || !index || !IsDigits(fields[2])) return std::nullopt;
  return DumpName{.kind = *kind, .name = std::string(fields[0]), .index = *index, .timestamp = Timestamp(fields[2])};
}

std::optional<ApiCall> ParseApiCall(std::string_view type) {
  const bool of_kernel = type.ends_with("_L0");
  if (!of_kernel && !type.ends_with("_L2")) return std::nullopt;
  type.remove_suffix(3);
  const size_t mark = type.rfind('_');
  const std::optional<int64_t> number = mark == type.npos ? std::nullopt : ParseCount(type.substr(mark + 1));
  if (!number) return std::nullopt;
  return ApiCall{std::string(type.substr(0, mark)), *number, of_kernel};
}

std::string FileSpelling(std::string_view op_name) {
  std::string spelling(op_name);
  std::replace_if(
      spelling.begin(), spelling.end(), [](char c) { return c == ' ' || c == '.' || c == '/' || c == '\\'; }, '_');
  return spelling;
}

std::vector<SliceMark> FindSliceMarks(std::string_view op_name) {
  constexpr std::string_view kMark = "_lxslice";
  std::vector<SliceMark> marks;
  for (size_t at = op_name.find(kMark); at != std::string_view::npos; at = op_name.find(kMark, at + 1)) {
    const size_t digits = at + kMark.size();
    const size_t end = std::min(op_name.find_first_not_of("0123456789", digits), op_name.size());
    if (const auto number = ParseCount(op_name.substr(digits, end - digits))) marks.push_back({at, end, *number});
  }
  return marks;
}

std::string WithoutSliceMarks(std::string_view op_name) {
  std::string plain;
  size_t done = 0;
  for (const SliceMark& mark : FindSliceMarks(op_name)) {
    plain += op_name.substr(done, mark.start - done);
    done = mark.end;
  }
  return plain.append(op_name.substr(done));
}

std::vector<int64_t> SlicePosition(const DumpName& name) {
  std::vector<int64_t> position;
  for (const SliceMark& mark : FindSliceMarks(name.name)) position.push_back(mark.number);
  if (position.empty()) position.push_back(name.thread);
  return position;
}

}  // namespace opdiff::ascend
