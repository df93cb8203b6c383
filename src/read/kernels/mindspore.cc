#include "read/kernels/mindspore.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"
#include "read/ascend/folder.h"
#include "read/folders.h"
#include "read/kernels/mindspore_files.h"
#include "read/kernels/mindspore_run.h"

namespace opdiff::kernels {
namespace {

constexpr std::string_view kOrder = "ms_execution_order_graph_";

// These kernels move no data, or give no result, so a dump may lack them or their outputs.
bool MayLackDump(std::string_view name) {
  const auto has = [&](std::string_view word) { return Contains(name, word); };
  return std::ranges::any_of(std::array{"Send", "Recv", "Print", "Reshape", "Squeeze", "ExpandDims", "Flatten"}, has);
}

Path OrdersOf(const Path& net) { return AbsoluteFolder(net).parent_path() / "execution_order"; }

// The iterations in which a graph ran. Returns nothing if the dump does not say.
std::optional<std::set<int64_t>> ReadIterations(const Path& net, int64_t graph) try {
  std::set<int64_t> steps;
  ReadTable(OrdersOf(net) / Format("ms_global_execution_order_graph_{}.csv", graph), [&](const TableRow& row) {
    if (const std::optional<int64_t> step = ParseCount(row.Text(0))) steps.insert(*step);
  });
  return steps;
} catch (const Error&) {
  return std::nullopt;
}

// A graph that ran in an iteration is a part of that run even without a folder, so that its kernels are missed.
void AddUndumpedGraphs(std::vector<RunPlace>& all) {
  std::map<Path, std::vector<RunPlace*>> by_net;
  for (RunPlace& run : all) {
    const Path leaf = AbsoluteFolder(run.path);
    if (NumberOf(leaf)) by_net[leaf.parent_path().parent_path()].push_back(&run);
  }
  for (const auto& [net, runs] : by_net) {
    for (const Path& order : IsFolder(OrdersOf(net)) ? ListFolder(OrdersOf(net)) : std::vector<Path>()) {
      const std::optional<int64_t> graph = NumberAfter(kOrder, order.stem());
      if (!graph) continue;
      const Path folder = net / std::to_string(*graph);
      const std::optional<std::set<int64_t>> steps = ReadIterations(net, *graph);
      for (RunPlace* run : runs) {
        const int64_t step = run->id.step.value_or(0);
        const Path part = folder / std::to_string(step);
        if ((steps ? steps->contains(step) : !IsFolder(folder)) && !IsFolder(part)) run->parts.push_back(part);
      }
    }
  }
}

// Nothing else tells of a kernel that is missing on both sides, or whose result no later kernel reads.
void NoteUndumped(const RunPlace& place, const std::vector<Execution>& executions, Run& run) {
  const auto has_output = [](const Execution& execution) { return execution.back()->role == Role::kOutput; };
  std::unordered_set<std::string_view> dumped;
  std::vector<std::string> names;
  for (const Execution& execution : executions) {
    dumped.insert(execution[0]->op);
    if (!has_output(execution) && !MayLackDump(execution[0]->type)) names.push_back(execution[0]->op);
  }
  for (const Path& folder : FoldersOf(place)) {
    const Path graph = AbsoluteFolder(folder).parent_path();
    const Path order = OrdersOf(graph.parent_path()) / Format("{}{}.csv", kOrder, graph.filename().native());
    if (!IsFile(order)) continue;
    try {
      ReadTable(order, [&](const TableRow& row) {
        const std::string_view scope = row.Text(0);
        const std::string name = ascend::FileSpelling(scope);
        if (row.number > 1 && !dumped.contains(name) && !MayLackDump(scope.substr(scope.rfind('/') + 1)))
          names.push_back(name);
      });
    } catch (const Error& error) {
      run.gaps.emplace_back(error.what());
    }
  }
  if (names.empty()) return;
  run.gaps.push_back(Format("{}: has no output of {}: {}; dump every kernel, and check that the model ran to the end",
                            run.origin, Counted(names.size(), "kernel"), Listed(names)));
}

// The folder of one graph's iteration.
struct Leaf {
  Path path;
  Path model;  // The folder of its net, or of its time.
  RunId id;
};

// Returns how far below its rank's folder a folder lies, and that rank.
std::optional<std::pair<size_t, int64_t>> FindRank(const Path& folder) {
  constexpr size_t kDeepest = 3;
  Path above = AbsoluteFolder(folder);
  for (size_t depth = 0; depth <= kDeepest; ++depth, above = above.parent_path()) {
    if (const std::optional<int64_t> rank = NumberAfter("rank_", above)) return std::pair(depth, *rank);
  }
  return std::nullopt;
}

void FindLeaves(const Path& folder, size_t depth, int64_t rank, std::vector<Leaf>& leaves) {
  const Path plain = AbsoluteFolder(folder);
  const std::optional<int64_t> step = NumberAfter(depth == 3 ? "" : "step_", plain);
  if (step && depth >= 2)
    return leaves.push_back(
        {folder, depth == 3 ? plain.parent_path().parent_path() : plain.parent_path(), {step, rank}});
  if (depth == 3) return;
  for (const Path& inner : FoldersIn(folder)) FindLeaves(inner, depth + 1, rank, leaves);
}

class DumpReader final : public Reader {
 public:
  DumpReader() : Reader({.naming = Naming::kKernels}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    Source source = OneRun(path, path);
    if (!IsFolder(path)) {
      source.runs[0].path = path.has_parent_path() ? path.parent_path() : ".";
      return IsKernelTable(path) ? std::optional(source) : std::nullopt;
    }
    std::vector<Leaf> leaves;
    const auto inside = FindRank(path);
    if (inside) FindLeaves(path, inside->first, inside->second, leaves);
    if (HoldsKernels(path)) {
      if (!leaves.empty() && leaves[0].path == path) source.runs[0].id = leaves[0].id;
      return source;
    }
    source.lists_steps = true;
    for (const Path& folder : leaves.empty() ? FoldersIn(path) : std::vector<Path>()) {
      const std::optional<int64_t> rank = NumberAfter("rank_", folder);
      if (!rank) continue;
      source.lists_ranks = true;
      const size_t before = leaves.size();
      FindLeaves(folder, 0, *rank, leaves);
      // A rank that dumped nothing keeps a run, so that it is missed.
      if (leaves.size() == before) leaves.push_back({folder, folder, {0, rank}});
    }
    if (std::ranges::none_of(leaves, HoldsKernels, &Leaf::path)) return std::nullopt;
    source.runs = RunsOf(leaves);
    // A path within one graph's folder has chosen that graph.
    if (!inside || inside->first < 2) AddUndumpedGraphs(source.runs);
    // A device saves a graph's constants once, and the kernels that read them have them as inputs too.
    NoteFilesBeside(source, [](const Path& entry) { return entry.filename() == "constants"; });
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress*) const override {
    const KernelListing listing = ListKernelDump(place, pool);
    const std::vector<Execution> executions = FindExecutions(listing);
    Run run = MakeKernelRun(listing, executions);
    NoteUndumped(place, executions, run);
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    std::vector<Path> files;
    for (const Path& folder : FoldersOf(place)) {
      if (IsFolder(folder)) std::ranges::move(ListFolder(folder), std::back_inserter(files));
    }
    return files;
  }

 private:
  static std::vector<RunPlace> RunsOf(const std::vector<Leaf>& leaves) {
    std::map<std::optional<int64_t>, Path> models;
    std::map<std::pair<std::optional<int64_t>, std::optional<int64_t>>, RunPlace> by_id;
    for (const Leaf& leaf : leaves) {
      if (const Path& model = models.emplace(leaf.id.rank, leaf.model).first->second; model != leaf.model) {
        Fail("{}: holds two dumps, {} and {}; give one of those folders", model.parent_path().native(),
             model.filename().native(), leaf.model.filename().native());
      }
      by_id.try_emplace({leaf.id.step, leaf.id.rank}, RunPlace{leaf.id, leaf.path})
          .first->second.parts.push_back(leaf.path);
    }
    std::vector<RunPlace> runs;
    runs.reserve(by_id.size());
    for (auto& [id, place] : by_id) runs.push_back(std::move(place));
    return runs;
  }
};

}  // namespace

std::shared_ptr<const Reader> MindSporeReader() { return std::make_shared<DumpReader>(); }

}  // namespace opdiff::kernels
