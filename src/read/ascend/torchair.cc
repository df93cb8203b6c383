#include "read/ascend/torchair.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/draft.h"
#include "read/folders.h"

namespace opdiff::ascend {
namespace {

struct FxName {
  std::string node;
  Role role = Role::kOutput;
  int64_t index = 0;
  std::string time;  // It has more digits than any integer type.
};

std::optional<FxName> ParseFxName(std::string_view name) {
  const std::vector<std::string_view> fields = Split(name, '.');
  if (fields.size() < 5 || fields.back() != "npy" || !IsOneOf(fields.end()[-4], {"INPUT", "OUTPUT"}))
    return std::nullopt;
  const std::string_view node = name.substr(0, static_cast<size_t>(fields.end()[-4].data() - name.data()) - 1);
  const std::optional<int64_t> index = ParseCount(fields.end()[-3]);
  if (!index || !Contains(node, "-")) return std::nullopt;
  return FxName{std::string(node), fields.end()[-4] == "INPUT" ? Role::kInput : Role::kOutput, *index,
                std::string(fields.end()[-2])};
}

// The "mm" of "mm_1-aten.mm.default".
std::string TypeOf(std::string_view node) {
  const std::vector<std::string_view> parts = Split(node.substr(node.find('-') + 1), '.');
  return std::string(parts[parts.size() > 1 ? 1 : 0]);
}

DumpTensor ReadFxTensor(const Path& file) try {
  return ReadEntry({.files = {{file, {.kind = DumpKind::kNumpy}}}}).outputs[0];
} catch (const Error& error) {
  return {.problem = error.what()};
}

// The folder of one execution of one graph.
struct Leaf {
  Path path;
  std::optional<int64_t> rank;
  std::string graph;  // The graphs of a rank ran in the natural order of these.
  int64_t token = 0;
};

std::vector<RunPlace> NumberSteps(std::vector<Leaf> leaves) {
  std::ranges::stable_sort(leaves, {}, &Leaf::token);
  std::ranges::stable_sort(leaves, NaturalLess, &Leaf::graph);
  std::ranges::stable_sort(leaves, {}, &Leaf::rank);
  std::map<std::pair<int64_t, std::optional<int64_t>>, RunPlace> by_id;
  int64_t first_step = 0;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = leaves[i];
    if (i > 0 && leaves[i - 1].graph != leaf.graph) first_step += std::min<int64_t>(leaves[i - 1].token, INT32_MAX) + 1;
    if (i > 0 && leaves[i - 1].rank != leaf.rank) first_step = 0;
    const int64_t step = first_step + std::min<int64_t>(leaf.token, INT32_MAX);
    by_id.try_emplace({step, leaf.rank}, RunPlace{{step, leaf.rank}, leaf.path})
        .first->second.parts.push_back(leaf.path);
  }
  std::vector<RunPlace> runs;
  runs.reserve(by_id.size());
  for (auto& [id, place] : by_id) runs.push_back(std::move(place));
  return runs;
}

bool IsOlderLeaf(const Path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("gm_") && name.ends_with("_dump");
}

// Only the folders that such a tree has are entered, so no other tree is searched far.
void FindFxLeaves(const Path& folder, size_t levels_left, std::vector<Leaf>& leaves) {
  const Path plain = AbsoluteFolder(folder);
  const std::optional<int64_t> rank = GlobalRankOf(plain);
  const size_t before = leaves.size();
  size_t older = 0;
  for (const Path& inner : FoldersIn(folder)) {
    if (IsOlderLeaf(inner)) {
      leaves.push_back({inner, std::nullopt, std::to_string(older++), TokenOf(inner)});
    } else if (NumberOf(inner) && (GlobalRankOf(plain.parent_path()) || HoldsFxDumps(inner))) {
      leaves.push_back({inner, GlobalRankOf(plain.parent_path()), plain.filename(), TokenOf(inner)});
    } else if (levels_left > 0 && (rank || GlobalRankOf(inner) || inner.filename() == "data_dump" ||
                                   (NumberOf(inner) && plain.filename() == "data_dump"))) {
      FindFxLeaves(inner, levels_left - 1, leaves);
    }
  }
  // A rank that dumped nothing keeps a run, so that it is missed.
  if (rank && leaves.size() == before) leaves.push_back({folder, rank});
}

class FxReader final : public Reader {
 public:
  FxReader() : Reader({.naming = Naming::kGraphNodes}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFolder(path)) return std::nullopt;
    Source source = OneRun(path, path);
    if (HoldsFxDumps(path)) return source;
    const Path root = TorchAirRoot(path);
    std::vector<Leaf> leaves;
    FindFxLeaves(root, 2, leaves);
    if (std::ranges::none_of(leaves, HoldsFxDumps, &Leaf::path)) return std::nullopt;
    source.runs = NumberSteps(std::move(leaves));
    source.lists_steps = true;
    source.lists_ranks =
        std::ranges::any_of(FoldersIn(root), [](const Path& in) { return GlobalRankOf(in).has_value(); });
    for (const RunPlace& place : source.runs) {
      if (place.parts.size() == 1) continue;
      Fail("{}: holds two dumps of one rank, {} and {}; give one of them", path.native(), place.parts[0].native(),
           place.parts[1].native());
    }
    NoteFilesBeside(source);
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress*) const override {
    const std::shared_ptr<const DumpSet> dumps = ReadFxDumps(place.path, pool);
    Run run = BuildRun(DraftFromDumps(*dumps), dumps);
    AddMessages(dumps->losses(), run.gaps);
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override { return ListFolder(place.path); }
};

struct GraphFile {
  Path path;
  std::string graph;
  int64_t rank = 0;
  int64_t time = 0;  // To the second, as the folder of the dumps has it.
};

std::vector<GraphFile> ListGraphFiles(const Path& root) {
  constexpr std::string_view kStart = "dynamo_original_";
  constexpr size_t kTimeDigits = 14;
  std::vector<GraphFile> files;
  std::error_code error;
  for (std::filesystem::directory_iterator it(root, error), end; !error && it != end; it.increment(error)) {
    const std::string stem = it->path().stem();
    const size_t mark = stem.rfind("_rank_");
    if (!stem.starts_with(kStart) || it->path().extension() != ".txt" || mark == stem.npos || mark < kStart.size())
      continue;
    const std::vector<std::string_view> fields = Split(std::string_view(stem).substr(mark + 1), '_');
    files.push_back({it->path(), stem.substr(kStart.size(), mark - kStart.size()), ParseCount(fields[1]).value_or(0),
                     ParseCount(fields.back().substr(0, kTimeDigits)).value_or(0)});
  }
  std::ranges::sort(files, {}, &GraphFile::path);
  std::ranges::stable_sort(files, NaturalLess, &GraphFile::graph);
  return files;
}

// One for each graph of the rank. Of those that several runs left, it is the one that was written nearest in time.
std::vector<GraphFile> GraphsOfRank(const Path& time) {
  const std::optional<int64_t> rank = GlobalRankOf(time.parent_path());
  const int64_t started = NumberOf(time).value_or(0);
  std::vector<GraphFile> graphs;
  for (GraphFile& file : ListGraphFiles(rank ? time.parent_path().parent_path() : time.parent_path())) {
    if (rank && file.rank != *rank) continue;
    if (graphs.empty() || graphs.back().graph != file.graph) {
      graphs.push_back(std::move(file));
    } else if (std::abs(file.time - started) < std::abs(graphs.back().time - started)) {
      graphs.back() = std::move(file);
    }
  }
  return graphs;
}

}  // namespace

std::shared_ptr<const Reader> FxDumpReader() { return std::make_shared<FxReader>(); }

bool HoldsFxDumps(const Path& folder) {
  return HasEntry(folder, [](std::string_view name) { return ParseFxName(name).has_value(); });
}

std::shared_ptr<DumpSet> ReadFxDumps(const Path& folder, WorkerPool& pool) {
  std::vector<std::pair<FxName, Path>> files;
  std::vector<std::string> strays;
  for (const Path& file : ListFolder(folder)) {
    if (std::optional<FxName> name = ParseFxName(file.filename().native())) {
      files.emplace_back(std::move(*name), file);
    } else if (!FindUnreadResults(file).empty()) {
      strays.push_back(Printable(file.filename().native(), 100));
    }
  }
  if (files.empty()) Fail("{}: holds no tensor of an FX node; copy or dump it again", folder.native());
  std::ranges::stable_sort(files, NaturalLess, [](const auto& file) { return std::string_view(file.first.time); });
  std::vector<DumpTensor> tensors(files.size());
  pool.ForEachReading(files.size(), [&](size_t i) { tensors[i] = ReadFxTensor(files[i].second); });

  std::map<std::string, Record> nodes;
  std::set<std::string> repeated;
  for (size_t i = 0; i < files.size(); ++i) {
    const auto& [name, file] = files[i];
    Record& record = nodes[name.node];
    if (record.key.empty()) record = {.key = name.node, .name = name.node, .type = TypeOf(name.node), .file = file};
    record.timestamp = i + 1;
    std::vector<Item>& items = record.Items(name.role);
    auto place = std::ranges::lower_bound(items, name.index, {}, &Item::index);
    if (place != items.end() && place->index == name.index) {
      repeated.insert(name.node);
      place = items.erase(place);
    }
    items.insert(place, {name.index, std::move(tensors[i]), file});
  }
  std::vector<Record> records;
  records.reserve(nodes.size());
  for (auto& [name, record] : nodes) records.push_back(std::move(record));
  std::ranges::sort(records, {}, &Record::timestamp);
  auto dumps = std::make_shared<DumpSet>(folder, std::move(records));
  if (!repeated.empty()) {
    dumps->AddLoss(Format("{}: holds several files for {}, and only the latest is compared; dump into an empty folder",
                          folder.native(), Listed({repeated.begin(), repeated.end()})));
  }
  if (!strays.empty()) {
    dumps->AddLoss(Format("{}: skipped {} not named as an FX node's tensors are: {}; move them away", folder.native(),
                          Counted(strays.size(), "file"), Listed(strays, 3)));
  }
  return dumps;
}

std::optional<int64_t> GlobalRankOf(const Path& folder) {
  constexpr std::string_view kMark = "_global_rank";
  const std::string name = folder.filename();
  const size_t mark = name.find(kMark);
  if (!name.starts_with("worldsize") || mark == name.npos) return std::nullopt;
  return ParseCount(name.substr(mark + kMark.size()));
}

Path TorchAirRoot(const Path& folder) {
  const Path device = folder / "msprobe_ge_dump";
  const Path eager = folder / "msprobe_fx_dump";
  if (IsFolder(device) && IsFolder(eager))
    Fail("{}: holds two dumps; give {} or {}", folder.native(), device.native(), eager.native());
  return IsFolder(device) ? device : IsFolder(eager) ? eager : folder;
}

Path FindTorchAirGraph(const Path& folder) {
  const Path id = AbsoluteFolder(folder).parent_path();
  if (!NumberOf(id) || !NumberOf(AbsoluteFolder(folder))) return {};
  const std::string model = id.parent_path().filename();
  const Path device = id.parent_path().parent_path();
  const std::vector<GraphFile> graphs = GraphsOfRank(device.parent_path());
  for (const GraphFile& file : graphs) {
    if (model == file.graph || model.starts_with(file.graph + '_') || graphs.size() == 1) return file.path;
  }
  // Graphs get their ids in the order in which they are compiled.
  std::set<int64_t> ids;
  for (const Path& other : graphs.empty() ? std::vector<Path>() : FoldersIn(device)) {
    for (const Path& other_id : FoldersIn(other)) ids.insert(NumberOf(other_id).value_or(-1));
  }
  const auto place = static_cast<size_t>(std::distance(ids.begin(), ids.find(NumberOf(id).value_or(-1))));
  return ids.size() == graphs.size() && place < graphs.size() ? graphs[place].path : Path();
}

void SeparateGraphs(Source& source) {
  std::vector<Leaf> leaves;
  for (const RunPlace& place : source.runs) {
    if (!place.id.step || place.parts.empty()) return;
    for (const Path& part : place.parts)
      leaves.push_back({part, place.id.rank, AbsoluteFolder(part).parent_path().filename(), *place.id.step});
  }
  const Path device = AbsoluteFolder(leaves[0].path).parent_path().parent_path().parent_path();
  if (!GraphsOfRank(device.parent_path()).empty()) source.runs = NumberSteps(std::move(leaves));
}

int64_t TokenOf(const Path& folder) {
  const Path plain = AbsoluteFolder(folder);
  return IsOlderLeaf(plain) ? std::max<int64_t>(NumberOf(plain.parent_path()).value_or(1) - 1, 0)
                            : NumberOf(plain).value_or(0);
}

}  // namespace opdiff::ascend
