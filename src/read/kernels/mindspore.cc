#include "read/kernels/mindspore.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"
#include "formats/tensors/npy.h"
#include "read/ascend/folder.h"
#include "read/folders.h"
#include "read/side_files.h"
#include "run/saved.h"
#include "tensor/blocks.h"

namespace opdiff::kernels {
namespace {

constexpr std::string_view kTaskTitle = "Task ID";
constexpr std::string_view kOrder = "ms_execution_order_graph_";

// Returns what a file's name says. Older versions give no dtype.
std::optional<KernelTensor> ParseName(std::string_view name, std::string_view* layout = nullptr) {
  constexpr size_t kRole = 5;
  if (name.ends_with(".npy") || name.ends_with(".bin")) name.remove_suffix(4);
  const std::vector<std::string_view> fields = Split(name, '.');
  if (fields.size() < kRole + 3 || fields.size() > kRole + 4 || !ParseCount(fields[3])) return std::nullopt;
  const std::optional<int64_t> task = ParseCount(fields[2]);
  const std::optional<int64_t> time = ParseCount(fields[4]);
  const std::optional<Role> role = ParseRole(fields[kRole]);
  const std::optional<int64_t> slot = ParseCount(fields[kRole + 1]);
  if (!task || !time || !role || !slot) return std::nullopt;
  if (layout != nullptr) *layout = fields[kRole + 2];
  return KernelTensor{.op = std::string(fields[1]),
                      .type = std::string(fields[0]),
                      .role = *role,
                      .slot = *slot,
                      .dtype = fields.size() > kRole + 3 ? Lowercase(fields.back()) : "",
                      .task = *task,
                      .time = *time};
}

// A kernel's settings are dumped as inputs too. Only the type and the shape may tell, since both sides must agree.
bool LooksLikeSetting(const StridedLayout& layout) {
  constexpr int64_t kMostAxes = 8;
  if (layout.shape.empty()) return layout.dtype == DType::kBool || layout.dtype == DType::kInt64;
  return layout.dtype == DType::kInt64 && layout.shape.size() == 1 && layout.shape[0] <= kMostAxes;
}

// NumPy has no bfloat16, so such a tensor may be raw bytes, and then has no shape.
void ReadHeader(KernelTensor& tensor) try {
  constexpr uint64_t kSampleBytes = 256;
  const auto file = std::make_shared<const File>(tensor.file);
  uint64_t header_bytes = 0;
  if (tensor.file.ends_with(".npy") || file->FirstBytes(kNpyMagic.size()) == kNpyMagic) {
    if (file->FirstBytes(kNpyMagic.size()) != kNpyMagic)
      Fail("{}: is empty, or is no .npy file; copy or dump it again", tensor.file);
    const NpyHeader header = ReadNpyHeader(WholeOf(file));
    if (!header.layout || !CountElements(header.layout->shape))
      Fail("{}: holds no array of numbers; copy or dump it again", tensor.file);
    tensor.dtype = Name(header.layout->dtype);
    tensor.shape = header.layout->shape;
    header_bytes = std::min(header.size_bytes, file->size_bytes());
    if (tensor.role == Role::kInput && LooksLikeSetting(*header.layout)) {
      const TensorPtr stored = MakeTensorIn(WholeOf(file), *header.layout);
      const std::vector<long double> numbers = ReadNumbers<long double>(*stored, 0, stored->elements());
      tensor.setting.emplace(numbers.begin(), numbers.end());
    }
  } else {
    const std::optional<DType> dtype = ParseDType(tensor.dtype);
    if (!dtype) {
      Fail("{}: holds raw bytes of {}, which opdiff cannot decode; dump it after a cast to another type", tensor.file,
           tensor.dtype.empty() ? "an unknown type" : Printable(tensor.dtype, 40));
    }
    const Shape shape = {static_cast<int64_t>(file->size_bytes() / SizeOf(*dtype))};
    if (file->size_bytes() % SizeOf(*dtype) != 0 || CountElements(shape).value_or(0) == 0)
      Fail("{}: is truncated at byte {}; copy or dump it again", tensor.file, file->size_bytes());
    tensor.shape = shape;
  }
  tensor.fingerprint = Mix(file->size_bytes(),
                           file->ReadString(header_bytes, std::min(kSampleBytes, file->size_bytes() - header_bytes)));
} catch (const Error& error) {
  tensor.problem = error.what();
}

struct Columns {
  Columns(const Path& table, std::span<const std::string> row)
      : titles(table, row, {"Op Type", "Op Name", kTaskTitle, "Timestamp", "IO", "Slot", "Data Type", "Shape"}) {}

  Titles titles;
  size_t type = titles["Op Type"];
  size_t name = titles["Op Name"];
  size_t task = titles[kTaskTitle];
  size_t time = titles["Timestamp"];
  size_t role = titles["IO"];
  size_t slot = titles["Slot"];
  size_t dtype = titles["Data Type"];
  size_t shape = titles["Shape"];
  size_t checksum = titles["MD5"];
  std::array<size_t, kStatisticCount> statistics = {titles["Max Value"], titles["Min Value"], titles["Avg Value"],
                                                    titles["L2Norm Value"]};
};

std::optional<KernelTensor> ParseRow(const TableRow& row, const Columns& columns) {
  const std::optional<int64_t> task = ParseCount(row.Text(columns.task));
  // A spreadsheet program rounds a timestamp, and the order of the rows then serves.
  const std::optional<double> time = ParseReal(row.Text(columns.time));
  const std::optional<Role> role = ParseRole(row.Text(columns.role));
  const std::optional<int64_t> slot = ParseCount(row.Text(columns.slot));
  const std::string_view sizes = row.Text(columns.shape);
  std::optional<Shape> shape = sizes.starts_with('(') && sizes.ends_with(')')
                                   ? ParseSizes(sizes.substr(1, sizes.size() - 2), ',')
                                   : std::nullopt;
  if (!task || !(time >= 0 && time < 0x1p62) || !role || !slot || !shape || row.cells.size() < columns.titles.size())
    return std::nullopt;
  KernelTensor tensor{.op = ascend::FileSpelling(row.Text(columns.name)),
                      .type = std::string(row.Text(columns.type)),
                      .role = *role,
                      .slot = *slot,
                      .dtype = std::string(row.Text(columns.dtype)),
                      .shape = std::move(*shape),
                      .task = *task,
                      .time = static_cast<int64_t>(time.value_or(0)),
                      .checksum = std::string(row.Text(columns.checksum))};
  tensor.fingerprint = Mix(CountElements(tensor.shape).value_or(0), tensor.checksum);
  for (size_t i = 0; i < kStatisticCount; ++i) {
    tensor.statistics[i] = row.Text(columns.statistics[i]);
    tensor.fingerprint = Mix(tensor.fingerprint, tensor.statistics[i]);
  }
  return tensor;
}

void AddRows(const Path& table, KernelListing& listing) {
  std::optional<Columns> columns;
  std::vector<std::string> bad_rows;
  size_t cells = 0;  // Where rows end in a comma, only its lack shows that the last number was cut.
  try {
    ReadTable(table, [&](const TableRow& row) {
      if (!columns) return static_cast<void>(columns.emplace(table, row.cells));
      std::optional<KernelTensor> tensor = ParseRow(row, *columns);
      if (cells == 0) cells = row.cells.size();
      if (!tensor || row.cells.size() < cells) return bad_rows.push_back(std::to_string(row.number));
      tensor->table = table;
      if (!tensor->checksum.empty()) listing.detail = Detail::kChecksums;
      listing.tensors.push_back(std::move(*tensor));
    });
  } catch (const Error& error) {
    listing.gaps.emplace_back(error.what());
  }
  if (!columns && listing.gaps.empty()) listing.gaps.push_back(Format("{}: is empty; dump it again", table.native()));
  NoteBadRows(table, bad_rows, listing);
}

// A table beside the files is not compared, so each of its rows must have a file. `files` are those of its folder.
void NoteRowsWithoutFiles(const Path& table, std::span<const KernelTensor> files, std::vector<std::string>& gaps) {
  const auto name = [](const KernelTensor& tensor) { return tensor.op + '.' + tensor.Place(); };
  KernelListing rows;
  AddRows(table, rows);
  AddMessages(rows.gaps, gaps);
  std::unordered_map<std::string, int64_t> spare;
  for (const KernelTensor& file : files) ++spare[name(file)];
  std::vector<std::string> names;
  for (const KernelTensor& row : rows.tensors) {
    if (--spare[name(row)] < 0 && CountElements(row.shape) > 0) names.push_back(name(row));
  }
  if (names.empty()) return;
  gaps.push_back(Format("{}: lists {} without a file: {}; copy all files, or give a folder with the table alone",
                        table.native(), Counted(names.size(), "tensor"), Listed(names, 3)));
}

// Returns whether the folder has any tensor's file.
bool AddFiles(const Path& folder, std::vector<std::string>& tiled, KernelListing& listing) {
  const ascend::RealNames real_names = ascend::ReadRealNames(folder / "mapping.csv", listing.warnings);
  const size_t before = listing.tensors.size();
  std::vector<std::string> strays;
  for (const Path& file : ListFolder(folder)) {
    const std::string name = file.filename();
    const auto real = real_names.find(name);
    std::string_view layout;
    if (std::optional<KernelTensor> tensor = ParseName(real == real_names.end() ? name : real->second, &layout)) {
      tensor->file = file;
      if (layout.starts_with("FRACTAL") || layout.ends_with("C0")) tiled.push_back(tensor->op + '.' + tensor->Place());
      listing.tensors.push_back(std::move(*tensor));
    } else if (name != kTableName && name != "mapping.csv" &&
               (!FindUnreadResults(file).empty() ||
                (IsFile(file) && !NamesNoResults(file) && CouldHoldResults(file, true)))) {
      strays.push_back(Printable(name, 100));
    }
  }
  if (!strays.empty()) {
    listing.gaps.push_back(
        Format("{}: skipped {} not named as a kernel's tensors are: {}; copy the mapping.csv that was dumped with "
               "them, or move them away",
               folder.native(), Counted(strays.size(), "file"), Listed(strays, 3)));
  }
  return listing.tensors.size() > before;
}

std::span<const Path> FoldersOf(const RunPlace& place) {
  return place.parts.empty() ? std::span(&place.path, 1) : place.parts;
}

// The tensors of one launch of a kernel.
using Execution = std::vector<const KernelTensor*>;

// A kernel has run again when one of its slots comes again.
std::vector<Execution> FindExecutions(const KernelListing& listing) {
  struct Latest {
    size_t index = 0;
    std::set<std::pair<Role, int64_t>> slots;
  };
  std::vector<Execution> executions;
  std::unordered_map<std::string_view, Latest> latest;
  for (const KernelTensor& tensor : listing.tensors) {
    Latest& own = latest[tensor.op];
    if (own.slots.empty() || !own.slots.emplace(tensor.role, tensor.slot).second) {
      own = {executions.size(), {{tensor.role, tensor.slot}}};
      executions.emplace_back();
    }
    executions[own.index].push_back(&tensor);
  }
  std::ranges::stable_sort(executions, {}, [](const Execution& execution) { return execution.back()->time; });
  for (Execution& execution : executions)
    std::ranges::sort(execution, {}, [](const KernelTensor* tensor) { return std::pair(tensor->role, tensor->slot); });
  return executions;
}

bool HoldSame(const KernelTensor& a, const KernelTensor& b) try {
  if (a.file.empty() || b.file.empty()) return a.statistics == b.statistics;
  return SameBytes(*OpenKernelTensor(a.file, a.dtype, a.shape, true),
                   *OpenKernelTensor(b.file, b.dtype, b.shape, true));
} catch (const Error&) {
  return false;  // Comparing opens it again, and reports it.
}

// Inputs are dumped after their kernel ran. So an optimizer's output is among its inputs, and all of that shape, such
// as the moments, already hold the step's results. Returns null for any other kernel.
const KernelTensor* UpdatedInPlace(const Execution& kernel) {
  const KernelTensor& first = *kernel.front();
  const auto is_first = [&](const KernelTensor* tensor) {
    return tensor->role == Role::kOutput && tensor->fingerprint == first.fingerprint && tensor->shape == first.shape &&
           HoldSame(*tensor, first);
  };
  return first.role == Role::kInput && std::ranges::any_of(kernel, is_first) ? &first : nullptr;
}

// These kernels move no data, or give no result, so a dump may lack them or their outputs.
bool MayLackDump(std::string_view name) {
  const auto has = [&](std::string_view word) { return Contains(name, word); };
  return std::ranges::any_of(std::array{"Send", "Recv", "Print", "Reshape", "Squeeze", "ExpandDims", "Flatten"}, has);
}

class RunMaker {
 public:
  explicit RunMaker(const KernelListing& listing) : run_(StartRun(listing, true)) {}

  // A parameter goes before the first kernel that reads it, so that the error starts there. One that the step has
  // changed goes before the last kernel, because the end of a run vouches for what precedes it.
  Run Make(const std::vector<Execution>& executions) && {
    std::vector<const Execution*> kernels;
    for (const Execution& execution : executions) {
      if (execution[0]->type != kGraphParameter) {
        kernels.push_back(&execution);
        continue;
      }
      unread_.insert(&execution);
      by_fingerprint_.emplace(execution[0]->fingerprint, &execution);
    }
    for (const Execution* kernel : kernels) {
      const KernelTensor* updated = UpdatedInPlace(*kernel);
      for (const KernelTensor* tensor : *kernel) {
        if (updated == nullptr || tensor->shape != updated->shape) AddParameterIn(*tensor);
      }
      if (kernel == kernels.back()) AddUnread();
      Add(*kernel, std::nullopt);
    }
    AddUnread();
    if (!problems_.empty()) {
      run_.gaps.push_back(problems_.size() == 1 ? problems_[0]
                                                : Format("{} (and {} not compared)", problems_[0],
                                                         Counted(problems_.size() - 1, "more tensor")));
    }
    return std::move(run_);
  }

 private:
  void AddParameterIn(const KernelTensor& input) {
    if (input.role != Role::kInput || !input.problem.empty()) return;
    // Of equal ones, such as biases that are still zero, each reader takes the next.
    const auto found = by_fingerprint_.lower_bound(input.fingerprint);
    if (found == by_fingerprint_.end() || found->first != input.fingerprint) return;
    const Execution& parameter = *found->second;
    if (!HoldSame(input, *parameter[0])) return;
    by_fingerprint_.erase(found);
    unread_.erase(&parameter);
    Add(parameter, NamesWeight(parameter[0]->op) ? Role::kParameter : Role::kInput);
  }

  void AddUnread() {
    for (const Execution* parameter : std::exchange(unread_, {})) Add(*parameter, Role::kInput);
  }

  void Add(const Execution& execution, std::optional<Role> role) {
    const KernelTensor& first = *execution[0];
    Operator op{.stem = run_.Keep(first.op), .type = run_.Keep(first.type), .call = calls_[first.op]++};
    op.name = op.call == 0 ? op.stem : run_.Keep(Format("{}#{}", op.stem, op.call + 1));
    std::vector<Value> values;
    for (const KernelTensor* tensor : execution) {
      if (!tensor->problem.empty()) {
        op.damaged = true;
        problems_.push_back(tensor->problem);
        continue;
      }
      values.push_back(ValueOf(*tensor, run_));
      values.back().role = role.value_or(tensor->role);
      if (tensor->setting) MakeSetting(*tensor, *tensor->setting, values.back());
    }
    run_.Add(op, values);
  }

  void MakeSetting(const KernelTensor& tensor, const std::vector<int64_t>& numbers, Value& value) {
    const bool is_list = !tensor.shape.empty();
    const bool is_flag = value.dtype() == DType::kBool;
    value.signature = run_.Intern(ValueKind::kOther, is_list ? "list" : is_flag ? "bool" : "int", "", {});
    value.scalar = is_list   ? Scalar::Text(run_.Keep(ShapeText(numbers)), Scalar::Type::kList)
                   : is_flag ? Scalar::Bool(numbers[0] != 0)
                             : Scalar::Integer(numbers[0]);
    value.file = {};
  }

  Run run_;
  std::set<const Execution*> unread_;
  std::multimap<uint64_t, const Execution*> by_fingerprint_;
  std::unordered_map<std::string_view, int64_t> calls_;
  std::vector<std::string> problems_;
};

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

bool HoldsKernels(const Path& folder) {
  return HasEntry(folder, [](std::string_view name) { return ParseName(name).has_value(); }) ||
         HasTitle(folder / kTableName, kTaskTitle) || HasTitle(folder / "mapping.csv", ".DefaultFormat.");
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
      return path.filename() == kTableName && HasTitle(path, kTaskTitle) ? std::optional(source) : std::nullopt;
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
    Run run = RunMaker(listing).Make(executions);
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

KernelListing ListKernelDump(const RunPlace& place, WorkerPool& pool) {
  KernelListing listing{.origin = place.path};
  std::vector<std::string> tiled;
  bool has_files = false;
  for (const Path& folder : FoldersOf(place)) {
    if (folder != place.path && !IsFolder(folder)) continue;  // NoteUndumped names its kernels.
    const size_t before = listing.tensors.size();
    if (AddFiles(folder, tiled, listing)) {
      has_files = true;
      if (IsFile(folder / kTableName))
        NoteRowsWithoutFiles(folder / kTableName, std::span(listing.tensors).subspan(before), listing.gaps);
    } else if (IsFile(folder / kTableName)) {
      AddRows(folder / kTableName, listing);
    }
    if (listing.tensors.size() == before && listing.gaps.empty())
      listing.gaps.push_back(
          Format("{}: holds no kernel's tensors or statistics; copy or dump it again", folder.native()));
  }
  if (listing.tensors.empty()) throw Error(listing.gaps[0]);
  if (has_files) listing.detail = Detail::kElements;
  NoteTiled(tiled, listing);
  pool.ForEachReading(listing.tensors.size(), [&](size_t index) {
    if (!listing.tensors[index].file.empty()) ReadHeader(listing.tensors[index]);
  });
  std::ranges::stable_sort(listing.tensors, {}, &KernelTensor::time);
  return listing;
}

}  // namespace opdiff::kernels
