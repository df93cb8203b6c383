#include "read/ascend/tree.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/shortage.h"
#include "base/text.h"
#include "read/ascend/folder.h"

namespace opdiff::ascend {
namespace {

// How far below a folder of each level the dumps lie.
constexpr size_t kDeviceDepth = 3;
constexpr size_t kRootDepth = 5;

Path Above(Path path, size_t levels) {
  for (; levels > 0; --levels) path = path.parent_path();
  return path;
}

std::optional<int64_t> NumberOf(const Path& folder) { return ParseCount(folder.filename().native()); }

RunId IdOf(const Path& leaf) {
  std::error_code ignored;
  Path path = std::filesystem::absolute(leaf, ignored).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (!NumberOf(path) || !NumberOf(Above(path, 1))) return {};
  return {NumberOf(path), NumberOf(Above(path, kDeviceDepth))};
}

struct Leaf {
  Path path;
  size_t depth = 0;
  bool empty = false;
};

// Only a model's folder has no number for a name, so no other tree is searched far.
void FindLeaves(const Path& folder, size_t depth, bool below_model, std::vector<Leaf>& leaves,
                std::vector<std::string>& unlisted) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    const bool numbered = NumberOf(it->path()).has_value();
    std::error_code ignored;
    if ((below_model && !numbered) || !it->is_directory(ignored)) continue;
    if (numbered && RecogniseDumpFolder(it->path()) == DumpKind::kDevice) leaves.push_back({it->path(), depth + 1});
    if (numbered && std::filesystem::is_empty(it->path(), ignored)) leaves.push_back({it->path(), depth + 1, true});
    if (depth + 1 < kRootDepth) FindLeaves(it->path(), depth + 1, below_model || !numbered, leaves, unlisted);
  }
  ThrowIfShortage(error.value(), folder.native(), "listed");
  // It may hide a device or an iteration, and nothing else would tell if both sides hide it.
  if (error && depth > 0 && (below_model || NumberOf(folder)))
    unlisted.push_back(Format("{}: cannot be listed: {}; check its permissions", folder.native(), error.message()));
}

// Keeps an empty folder only where it is all that a device has, so that the device is missed.
void DropEmpty(std::vector<Leaf>& leaves) {
  std::set<std::optional<int64_t>> devices;
  std::set<size_t> depths;
  for (const Leaf& leaf : leaves) {
    if (leaf.empty) continue;
    devices.insert(IdOf(leaf.path).rank);
    depths.insert(leaf.depth);
  }
  std::erase_if(leaves, [&](const Leaf& leaf) {
    return leaf.empty && (!depths.contains(leaf.depth) || devices.contains(IdOf(leaf.path).rank));
  });
}

// Operators that were called one by one, outside any model.
bool HoldsSingleCalls(const Leaf& leaf) {
  const auto is_call = [](const Path& file) { return file.filename().native().starts_with("aclnn"); };
  return std::ranges::any_of(ListFolder(leaf.path), is_call);
}

void DropSingleCalls(std::vector<Leaf>& leaves, Source& source) {
  if (std::ranges::all_of(leaves, [](const Leaf& leaf) { return leaf.empty || HoldsSingleCalls(leaf); })) return;
  std::erase_if(leaves, [&](const Leaf& leaf) {
    if (!HoldsSingleCalls(leaf)) return false;
    source.warnings.push_back(
        Format("{}: ignored, as it holds single calls and no model's operators; give its path to compare it",
               leaf.path.native()));
    return true;
  });
}

void RequireOneTime(const Path& root, const std::vector<Leaf>& leaves) {
  std::set<std::string> times;
  for (const Leaf& leaf : leaves) {
    if (leaf.depth == kRootDepth) times.insert(Above(leaf.path, kRootDepth - 1).filename());
  }
  if (times.size() < 2) return;
  Fail("{}: holds the dumps of {} times ({}); give one of those folders", root.native(), times.size(),
       Listed({times.begin(), times.end()}));
}

}  // namespace

std::optional<Source> FindDumpFile(const Path& file) {
  const std::optional<DumpName> name = ParseDumpName(file.filename().native());
  const bool named = name && name->timestamp != 0 && name->kind != DumpKind::kNumpy;
  if (!named && !LooksLikeDump(file)) return std::nullopt;
  const bool of_device = !named || name->kind == DumpKind::kDevice;
  return Source{file, of_device ? SourceKind::kAscendDump : SourceKind::kAscendOutputs, {{{}, file}}};
}

std::optional<Source> FindDumpRuns(const Path& folder) {
  if (const std::optional<DumpKind> kind = RecogniseDumpFolder(folder)) {
    if (kind == DumpKind::kNumpy) return std::nullopt;
    if (kind != DumpKind::kDevice) return Source{folder, SourceKind::kAscendOutputs, {{{}, folder}}};
    return Source{folder, SourceKind::kAscendDump, {{IdOf(folder), folder}}};
  }
  std::vector<Leaf> leaves;
  std::vector<std::string> unlisted;
  FindLeaves(folder, 0, false, leaves, unlisted);
  DropEmpty(leaves);
  if (leaves.empty()) return std::nullopt;
  if (!unlisted.empty()) throw Error(std::ranges::min(unlisted));
  std::ranges::sort(leaves, {}, &Leaf::path);
  Source source{.path = folder, .kind = SourceKind::kAscendDump, .lists_steps = true};
  DropSingleCalls(leaves, source);
  RequireOneTime(folder, leaves);
  std::map<std::pair<std::optional<int64_t>, std::optional<int64_t>>, std::vector<Path>> runs;
  for (const Leaf& leaf : leaves) {
    const RunId id = IdOf(leaf.path);
    runs[{id.step, id.rank}].push_back(leaf.path);
    source.lists_ranks = source.lists_ranks || leaf.depth > kDeviceDepth;
  }
  for (auto& [id, parts] : runs) {
    source.runs.push_back({{id.first, id.second}, parts.size() == 1 ? parts[0] : folder, std::move(parts)});
  }
  return source;
}

}  // namespace opdiff::ascend
