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

// The R of TorchAir's worldsize<N>_global_rank<R>.
std::optional<int64_t> GlobalRankOf(const Path& folder) {
  constexpr std::string_view kMark = "_global_rank";
  const std::string name = folder.filename();
  const size_t mark = name.find(kMark);
  if (!name.starts_with("worldsize") || mark == name.npos) return std::nullopt;
  return ParseCount(name.substr(mark + kMark.size()));
}

Path Absolute(const Path& folder) {
  std::error_code ignored;
  const Path path = std::filesystem::absolute(folder, ignored).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

// Operators that ran outside any model are dumped directly into <time>/<device>.
bool IsDeviceFolder(const Path& path) {
  constexpr size_t kTimeDigits = 14;
  const Path above = path.parent_path();
  if (!NumberOf(path)) return false;
  if (NumberOf(above) && above.filename().native().size() == kTimeDigits) return true;
  if (NumberOf(above) && !NumberOf(Above(path, 2)) && NumberOf(Above(path, kDeviceDepth))) return false;
  return std::ranges::any_of(ListDumpFiles(path),
                             [](const DumpFile& file) { return ParseApiCall(file.name.type).has_value(); });
}

enum class Holds : uint8_t { kDumps, kOtherFiles, kNothing };

// Nothing for a folder of folders, or one that cannot be listed.
std::optional<Holds> WhatItHolds(const Path& folder) {
  if (RecogniseDumpFolder(folder) == DumpKind::kDevice) return Holds::kDumps;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (IsFolder(it->path())) return std::nullopt;
  }
  const bool empty = !error && std::filesystem::is_empty(folder, error);
  if (error) return std::nullopt;
  return empty ? Holds::kNothing : Holds::kOtherFiles;
}

// A folder that holds dumps, or should.
struct Leaf {
  Path path;
  size_t depth = 0;  // Below the path that was given.
  Holds holds = Holds::kDumps;
  RunId id;
  size_t below_device = kDeviceDepth;

  // The folder of its time, if that lies below the path that was given.
  std::optional<Path> Time() const {
    return depth > below_device + 1 ? std::optional(Above(path, below_device + 1)) : std::nullopt;
  }
};

Leaf MakeLeaf(const Path& folder, size_t depth, Holds holds) {
  Leaf leaf{folder, depth, holds};
  const Path path = Absolute(folder);
  if (IsDeviceFolder(path)) {
    leaf.id.rank = NumberOf(path);
    leaf.below_device = 0;
  } else if (NumberOf(path) && NumberOf(Above(path, 1))) {
    leaf.id = {NumberOf(path), NumberOf(Above(path, kDeviceDepth))};
  }
  return leaf;
}

struct Tree {
  std::vector<Leaf> leaves;
  std::vector<Path> unnumbered;  // No dump belongs in these folders.
  std::vector<std::string> unlisted;
};

// Only a model's folder and a rank's have no number for a name, so no other tree is searched far.
void FindLeaves(const Path& folder, size_t depth, size_t levels_left, bool below_model, Tree& tree) {
  const bool is_leaf = !tree.leaves.empty() && tree.leaves.back().path == folder;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    const Path& path = it->path();
    std::error_code ignored;
    if (!it->is_directory(ignored)) continue;
    if (depth == 0 && GlobalRankOf(path)) {
      const size_t before = tree.leaves.size();
      FindLeaves(path, 1, kRootDepth, false, tree);
      if (tree.leaves.size() == before) tree.leaves.push_back({path, 1, Holds::kNothing, {.rank = GlobalRankOf(path)}});
      continue;
    }
    const bool numbered = NumberOf(path).has_value();
    if (const std::optional<Holds> holds = numbered && !is_leaf ? WhatItHolds(path) : std::nullopt)
      tree.leaves.push_back(MakeLeaf(path, depth + 1, *holds));
    if (!numbered && !is_leaf) tree.unnumbered.push_back(path);
    if (levels_left > 1 && (numbered || !below_model))
      FindLeaves(path, depth + 1, levels_left - 1, below_model || !numbered, tree);
  }
  ThrowIfShortage(error.value(), folder.native(), "listed");
  // It may hide a device or an iteration, and nothing else would tell if both sides hide it.
  if (error && depth > 0 && (below_model || NumberOf(folder) || GlobalRankOf(folder))) {
    tree.unlisted.push_back(
        Format("{}: cannot be listed: {}; check its permissions", folder.native(), error.message()));
  }
}

// The devices of several machines share their numbers. Those are all that tells the devices of one process apart.
void UseGlobalRanks(std::vector<Leaf>& leaves) {
  std::map<int64_t, std::set<std::optional<int64_t>>> devices;
  const auto rank_of = [](const Leaf& leaf) {
    return leaf.Time() ? GlobalRankOf(Absolute(*leaf.Time()).parent_path()) : std::nullopt;
  };
  for (const Leaf& leaf : leaves) {
    if (const std::optional<int64_t> rank = rank_of(leaf)) devices[*rank].insert(leaf.id.rank);
  }
  if (devices.size() == 1 && devices.begin()->second.size() > 1) return;
  for (Leaf& leaf : leaves) {
    if (const std::optional<int64_t> rank = rank_of(leaf)) leaf.id.rank = rank;
  }
}

// Keeps an empty folder only where it is all that a device has, so that the device is missed. A folder of other files
// is kept where dumps belong, so that reading it says what is wrong.
void DropEmpty(std::vector<Leaf>& leaves) {
  std::set<std::optional<int64_t>> devices;
  std::set<size_t> depths;
  for (const Leaf& leaf : leaves) {
    if (leaf.holds != Holds::kDumps) continue;
    devices.insert(leaf.id.rank);
    depths.insert(leaf.depth);
  }
  std::erase_if(leaves, [&](const Leaf& leaf) {
    const bool belongs = GlobalRankOf(leaf.path) ? !depths.empty() : depths.contains(leaf.depth);
    return !belongs || (leaf.holds == Holds::kNothing && devices.contains(leaf.id.rank));
  });
}

// Each of TorchAir's ranks has a time of its own.
void RequireOneTime(const std::vector<Leaf>& leaves) {
  std::map<Path, std::set<std::string>> times_by_root;
  for (const Leaf& leaf : leaves) {
    if (const std::optional<Path> time = leaf.Time()) times_by_root[time->parent_path()].insert(time->filename());
  }
  for (const auto& [root, times] : times_by_root) {
    if (times.size() < 2) continue;
    Fail("{}: holds the dumps of {} times ({}); give one of those folders", root.native(), times.size(),
         Listed({times.begin(), times.end()}));
  }
}

void RefuseStrays(std::vector<Path> folders) {
  std::ranges::sort(folders);
  for (const Path& folder : folders) {
    if (RecogniseDumpFolder(folder) != DumpKind::kDevice) continue;
    Fail("{}: holds dumps, but is no part of the tree around it; move it away, or give one folder of the tree",
         folder.native());
  }
}

}  // namespace

std::optional<Source> FindDumpFile(const Path& file) {
  const std::optional<DumpName> name = ParseDumpName(file.filename().native());
  const bool named = name && name->kind != DumpKind::kNumpy;
  if (!(named && name->IsDated()) && !LooksLikeDump(file)) return std::nullopt;
  const bool of_device = !named || name->kind == DumpKind::kDevice;
  return Source{file, of_device ? SourceKind::kAscendDump : SourceKind::kAscendOutputs, {{{}, file}}};
}

std::optional<Source> FindDumpRuns(const Path& folder) {
  const std::optional<DumpKind> kind = RecogniseDumpFolder(folder);
  if (kind == DumpKind::kNumpy) return std::nullopt;
  if (kind && kind != DumpKind::kDevice) return Source{folder, SourceKind::kAscendOutputs, {{{}, folder}}};
  Tree tree;
  std::vector<Leaf>& leaves = tree.leaves;
  if (kind) leaves.push_back(MakeLeaf(folder, 0, Holds::kDumps));
  FindLeaves(folder, 0, kRootDepth, false, tree);
  UseGlobalRanks(leaves);
  DropEmpty(leaves);
  if (leaves.empty()) return std::nullopt;
  if (!tree.unlisted.empty()) throw Error(std::ranges::min(tree.unlisted));
  if (kind && leaves.size() == 1) return Source{folder, SourceKind::kAscendDump, {{leaves[0].id, folder}}};
  std::ranges::sort(leaves, {}, &Leaf::path);
  RequireOneTime(leaves);
  RefuseStrays(std::move(tree.unnumbered));
  Source source{.path = folder, .kind = SourceKind::kAscendDump};
  std::map<std::pair<std::optional<int64_t>, std::optional<int64_t>>, std::vector<Path>> runs;
  for (const Leaf& leaf : leaves) {
    runs[{leaf.id.step, leaf.id.rank}].push_back(leaf.path);
    source.lists_steps = source.lists_steps || leaf.below_device > 0;
    source.lists_ranks = source.lists_ranks || leaf.depth > leaf.below_device;
  }
  for (auto& [id, parts] : runs) {
    source.runs.push_back({{id.first, id.second}, parts.size() == 1 ? parts[0] : folder, std::move(parts)});
  }
  return source;
}

}  // namespace opdiff::ascend
