#include "read/ascend/reader.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/shortage.h"
#include "base/text.h"
#include "formats/text/unicode.h"
#include "read/ascend/draft.h"
#include "read/ascend/folder.h"
#include "read/ascend/placement.h"
#include "read/ascend/torchair.h"
#include "read/folders.h"

namespace opdiff::ascend {
namespace {

// How far below a folder of each level the dumps lie.
constexpr size_t kDeviceDepth = 3;
constexpr size_t kRootDepth = 5;

Path Above(Path path, size_t levels) {
  for (; levels > 0; --levels) path = path.parent_path();
  return path;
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
  const Path path = AbsoluteFolder(folder);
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
    return leaf.Time() ? GlobalRankOf(AbsoluteFolder(*leaf.Time()).parent_path()) : std::nullopt;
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

// `source` comes with the folder as its one run.
std::optional<Source> FindRunsInTree(const Path& folder, Source source) {
  const std::optional<DumpKind> kind = RecogniseDumpFolder(folder);
  if (kind && kind != DumpKind::kDevice) return std::nullopt;
  Tree tree;
  std::vector<Leaf>& leaves = tree.leaves;
  if (kind) leaves.push_back(MakeLeaf(folder, 0, Holds::kDumps));
  FindLeaves(folder, 0, kRootDepth, false, tree);
  UseGlobalRanks(leaves);
  DropEmpty(leaves);
  if (leaves.empty()) return std::nullopt;
  if (!tree.unlisted.empty()) throw Error(std::ranges::min(tree.unlisted));
  source.runs[0].id = leaves[0].id;
  if (kind && leaves.size() == 1) return source;
  std::ranges::sort(leaves, {}, &Leaf::path);
  RequireOneTime(leaves);
  RefuseStrays(std::move(tree.unnumbered));
  source.runs.clear();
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

// Nothing unless the file is named as a dump, or has a dump's content.
std::optional<DumpKind> RecogniseDumpFile(const Path& file) {
  const std::optional<DumpName> name = ParseDumpName(file.filename().native());
  const bool named = name && name->kind != DumpKind::kNumpy;
  if (LooksLikeTensorFile(File(file)) || !((named && name->IsDated()) || LooksLikeDump(file))) return std::nullopt;
  return named ? name->kind : DumpKind::kDevice;
}

// A tensor whose logical form cannot be told is given as it is stored, with a warning.
void AddDumped(const DumpTensor& tensor, std::string key, Contents& contents) {
  if (!tensor.problem.empty()) return contents.failures.push_back(tensor.problem);
  View view = LogicalView(tensor, {});
  if (tensor.is_slice) {
    contents.warnings.push_back(Format("{}: is given as it is stored, and is only the first slice", tensor.name));
  } else if (!view.problem.empty()) {
    contents.warnings.push_back(view.problem + " (it is given as it is stored)");
  } else if (view.tiled) {
    contents.warnings.push_back(Format("{}: is given in {} with its padding, as the header has no logical shape",
                                       tensor.name, LayoutName(tensor.layout)));
  }
  if (tensor.is_slice || !view.problem.empty()) view = StoredView(tensor);
  contents.tensors.push_back({.key = std::move(key),
                              .dtype = tensor.dtype_name,
                              .shape = view.shape,
                              .open = [view] { return view.Open(); },
                              .layout = LayoutName(tensor.layout),
                              .stored_shape = tensor.shape});
}

// A framework's dump is JSON too, and begins with its task.
bool LooksLikeGraphJson(const File& file) {
  const std::string head = JsonObjectHead(file);
  return (Contains(head, "\"graph\"") || Contains(head, "\"attr\"")) && !Contains(head, "\"task\"") &&
         !Contains(head, "\"dump_data_dir\"");
}

class DumpReader final : public Reader {
 public:
  explicit DumpReader(bool of_device)
      : Reader({.naming = Naming::kGraphNodes, .may_be_node_outputs = !of_device}), of_device_(of_device) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (of_device_ && IsFolder(path)) {
      const Path root = TorchAirRoot(path);
      std::optional<Source> source = FindRunsInTree(root, OneRun(path, root));
      if (source) SeparateGraphs(*source);
      return source;
    }
    const std::optional<DumpKind> kind = IsFolder(path) ? RecogniseDumpFolder(path) : RecogniseDumpFile(path);
    if (!kind || kind == DumpKind::kNumpy || (kind == DumpKind::kDevice) != of_device_) return std::nullopt;
    return OneRun(path, path);
  }

  Run Read(const RunPlace& place, const ReadOptions& options, WorkerPool& pool, Progress*) const override {
    const SliceKeys keys = options.graph.empty() ? SliceKeys::kWithoutGraph : SliceKeys::kForGraph;
    const DumpSide side = ReadDumpSide(place, options.graph, keys, pool);
    const auto& [dumps, graph] = std::tie(side.dumps, side.graph);
    dumps->NoteDisplaced();
    if (graph) PlaceByGraph(*graph, *dumps);
    Run run = BuildRun(graph ? DraftFromRules(*graph, *dumps, {}) : DraftFromDumps(*dumps), dumps);
    AddMessages(dumps->losses(), run.gaps);
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    std::vector<Path> files;
    for (const Path& part : place.parts.empty() ? std::vector<Path>{place.path} : place.parts)
      std::ranges::move(IsFolder(part) ? ListFolder(part) : std::vector<Path>{part}, std::back_inserter(files));
    return files;
  }

  // A listing also says how each tensor is stored, which a run does not keep.
  Contents ListContents(const RunPlace& place, WorkerPool& pool, Progress*) const override {
    const auto dumps = std::make_shared<const DumpSet>(place, SliceKeys::kWithoutGraph, pool);
    Contents contents{.place = place, .warnings = dumps->warnings(), .failures = dumps->losses(), .owner = dumps};
    for (const Record& record : dumps->records()) {
      if (!record.problem.empty()) contents.failures.push_back(record.problem);
      for (const Item& item : record.inputs)
        AddDumped(item.tensor, Format("{}.input.{}", record.name, item.index), contents);
      for (const Item& item : record.outputs)
        AddDumped(item.tensor, Format("{}.output.{}", record.name, item.index), contents);
    }
    return contents;
  }

 private:
  bool of_device_;
};

}  // namespace

std::shared_ptr<const Reader> DeviceDumpReader() { return std::make_shared<DumpReader>(true); }

std::shared_ptr<const Reader> ModelOutputsReader() { return std::make_shared<DumpReader>(false); }

DumpSide ReadDumpSide(const RunPlace& place, const Path& graph, SliceKeys keys, WorkerPool& pool, bool literal) {
  DumpSide side{.is_fx = !literal && HoldsFxDumps(place.path)};
  side.dumps = side.is_fx ? ReadFxDumps(place.path, pool) : std::make_shared<DumpSet>(place, keys, pool, literal);
  if (!literal) side.source_graph = FindTorchAirGraph(place.parts.empty() ? place.path : place.parts[0]);
  if (!graph.empty()) side.graph = MakeRules(ReadCompiledModel(graph), side.dumps->Batch());
  return side;
}

std::optional<CompiledModel> ReadIfCompiledModel(const Path& path) {
  if (!IsFile(path)) return std::nullopt;
  const File file(path);
  if (!LooksLikeOm(file) && (LooksLikeTensorFile(file) || !LooksLikeGraphJson(file))) return std::nullopt;
  return ReadCompiledModel(path);
}

}  // namespace opdiff::ascend
