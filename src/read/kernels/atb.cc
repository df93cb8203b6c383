#include "read/kernels/atb.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"
#include "formats/text/json_members.h"
#include "read/folders.h"

namespace opdiff::kernels {
namespace {

constexpr std::string_view kProcessTitle = "Device and PID";

// The 0 of "0_2001".
std::optional<int64_t> DeviceOf(const Path& folder) {
  const std::string name = folder.filename();
  const std::vector<std::string_view> parts = Split(name, '_');
  return parts.size() == 2 && ParseCount(parts[1]) ? ParseCount(parts[0]) : std::nullopt;
}

bool IsExecution(const Path& folder) { return HasTitle(folder / kTableName, kProcessTitle); }

struct Columns {
  Columns(const Path& table, std::span<const std::string> row)
      : titles(table, row, {kProcessTitle, "Op Name", "Op Id", "Input/Output", "Index", "Dtype", "Shape"}) {}

  Titles titles;
  size_t names = titles["Op Name"];
  size_t ids = titles["Op Id"];
  size_t role = titles["Input/Output"];
  size_t slot = titles["Index"];
  size_t dtype = titles["Dtype"];
  size_t layout = titles["Format"];
  size_t shape = titles["Shape"];
  size_t path = titles["Tensor Path"];
  std::array<size_t, kStatisticCount> statistics = {titles["Max"], titles["Min"], titles["Mean"], titles["Norm"]};
};

// The path in the row is that of the machine that wrote it, so the file is found by the operator's name.
std::optional<KernelTensor> ParseRow(const TableRow& row, const Columns& columns, const std::string& folder) {
  const std::vector<std::string_view> names = Split(row.Text(columns.names), '/');
  const std::vector<std::string_view> ids = Split(row.Text(columns.ids), '_');
  const std::optional<Role> role = ParseRole(row.Text(columns.role));
  const std::optional<int64_t> slot = ParseCount(row.Text(columns.slot));
  std::optional<Shape> shape = ParseSizes(row.Text(columns.shape), 'x');
  if (names.size() != ids.size() || ids.size() > kMaxNesting || !role || !slot || !shape ||
      row.cells.size() < columns.titles.size())
    return std::nullopt;
  KernelTensor tensor{.type = std::string(names.back()),
                      .role = *role,
                      .slot = *slot,
                      .dtype = std::string(row.Text(columns.dtype)),
                      .shape = std::move(*shape)};
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::optional<int64_t> id = ParseCount(ids[i]);
    if (!id) return std::nullopt;
    tensor.op += Format("{}{}_{}", i == 0 ? "" : "/", *id, names[i]);
  }
  for (size_t i = 0; i < kStatisticCount; ++i) tensor.statistics[i] = row.Text(columns.statistics[i]);
  if (!IsOneOf(row.Text(columns.path), {"", "N/A"})) {
    tensor.file =
        Format("{}/{}/{}tensor{}.bin", folder, tensor.op, *role == Role::kOutput ? "after/out" : "before/in", *slot);
  }
  return tensor;
}

// [1, 0] for "1_Layer/0_Operation".
using Ids = std::vector<int64_t>;

Ids IdsOf(std::string_view op) {
  Ids ids;
  for (const std::string_view part : Split(op, '/')) ids.push_back(ParseCount(part.substr(0, part.find('_'))).value());
  return ids;
}

// An operation ends after those in it.
struct ByEnd {
  bool operator()(const Ids& a, const Ids& b) const {
    const auto [in_a, in_b] = std::ranges::mismatch(a, b);
    return in_a != a.end() && (in_b == b.end() || *in_a < *in_b);
  }
};

// An operation, and the index of one of its inputs or outputs.
using Slot = std::pair<Ids, int64_t>;

// Finds the output that each input of a layer's operations is. A node's id is its place among its parent's nodes.
class LayerEdges {
 public:
  explicit LayerEdges(std::map<Slot, Slot>& producers) : producers_(producers) {}

  void AddNodes(const JsonNode& nodes, Ids ids) {
    ids.push_back(0);
    for (const JsonNode& node : nodes) {
      ForEachTensor(node.Find("inTensors"), [&](const std::string& name, int64_t index) {
        if (const auto found = made_.find(name); found != made_.end()) producers_[{ids, index}] = found->second;
      });
      if (const JsonNode* inner = node.Find("nodes")) AddNodes(*inner, ids);
      ForEachTensor(node.Find("outTensors"), [&](const std::string& name, int64_t index) {
        made_[name] = {ids, index};
      });
      ++ids.back();
    }
  }

 private:
  static void ForEachTensor(const JsonNode* names, const std::function<void(const std::string&, int64_t)>& visit) {
    if (names == nullptr) return;
    int64_t index = 0;
    for (const JsonNode& name : *names) visit(std::string(name.leaf.text), index++);
  }

  std::map<Slot, Slot>& producers_;
  std::map<std::string, Slot> made_;
};

// Without the file, the judge finds the edges by the tensors' content.
void ReadEdges(const Path& file, const Ids& layer, std::map<Slot, Slot>& producers, Run& run) try {
  if (!IsFile(file)) return;
  const auto visit = [&](const JsonNode& member) {
    if (member.key == "nodes") LayerEdges(producers).AddNodes(member, layer);
  };
  if (const std::optional<JsonFault> fault = ReadJsonMembers(File(file), {.member = visit}))
    Fail("{}: {}; copy it again", file.native(), fault->what);
} catch (const Error& error) {
  run.warnings.push_back(Format("{} (comparing goes on without its edges)", error.what()));
}

// The table has six decimals. Of a tensor of small numbers only the norm keeps enough digits.
void DropCoarseStatistics(Value& value) {
  constexpr double kSmall = 1e-3;
  const std::optional<double> norm = value.statistics[kNorm].Number();
  if (!norm || !(*norm < kSmall * std::sqrt(static_cast<double>(value.elements())))) return;
  for (const Statistic which : {kMax, kMin, kMean}) value.statistics[which] = {};
}

using Operation = std::map<std::pair<Role, int64_t>, const KernelTensor*>;
using Operations = std::map<Ids, Operation, ByEnd>;

Operations Group(const AtbListing& listing, Run& run) {
  Operations operations;
  std::vector<std::string> repeated;
  for (const KernelTensor& tensor : listing.tensors) {
    if (!operations[IdsOf(tensor.op)].insert_or_assign({tensor.role, tensor.slot}, &tensor).second)
      repeated.push_back(Format("{}/{}", tensor.op, tensor.Place()));
  }
  if (!repeated.empty()) {
    run.gaps.push_back(Format("{}: lists {} more than once, and only the last is compared; dump into an empty folder",
                              run.origin, Listed(repeated)));
  }
  const KernelTensor& last = *operations.rbegin()->second.rbegin()->second;
  if (last.role != Role::kOutput && run.gaps.empty()) {
    run.gaps.push_back(
        Format("{}: has no output of its last operation, {}; wait until the dump stops growing, or "
               "check that the model ran to the end",
               run.origin, last.op));
  }
  return operations;
}

// An operation of ATB's own is one call. Any other, such as a layer, is a graph of those, even if they were not dumped.
Operator OperatorOf(const KernelTensor& tensor, bool encloses, Run& run) {
  const std::string_view name = run.Keep(tensor.op);
  Operator op{.name = name, .stem = name, .type = run.Keep(tensor.type), .path = name, .kind = OpKind::kModule};
  if (const size_t slash = name.rfind('/'); slash != name.npos) op.parent_name = name.substr(0, slash);
  for (const std::string_view suffix : {"Operation", "Kernel"}) {
    if (!op.type.ends_with(suffix)) continue;
    op.type.remove_suffix(suffix.size());
    if (!encloses) std::tie(op.kind, op.path) = std::pair(OpKind::kCall, "ATB");
  }
  return op;
}

// Only the files can tell that the tables of both sides were cut at the same row.
void NoteUnlisted(const AtbListing& listing, Run& run) {
  std::set<Path> listed;
  for (const KernelTensor& tensor : listing.tensors) listed.emplace(tensor.file);
  std::vector<std::string> names;
  for (const Path& file : FindUnreadResults(listing.origin, [&](const Path& entry) { return listed.contains(entry); }))
    names.push_back(file.lexically_relative(listing.origin));
  if (names.empty()) return;
  run.gaps.push_back(Format("{}: has {} that its {} does not list: {}; copy or dump it again", run.origin,
                            Counted(names.size(), "file"), kTableName, Listed(names, 3)));
}

Run ReadAtbDump(const Path& folder) {
  const AtbListing listing = ListAtbDump(folder);
  Run run = StartRun(listing, false);
  run.has_parents = true;
  const Operations operations = Group(listing, run);
  NoteUnlisted(listing, run);
  const Path process = AbsoluteFolder(folder).parent_path();
  const Path layers = process.parent_path().parent_path() / "info" / "layer" / process.filename();
  std::map<Slot, Slot> producers;
  std::map<Slot, uint32_t> outputs;
  std::map<Ids, uint32_t> places;
  for (const auto& [ids, operation] : operations) places.emplace(ids, places.size());
  const Ids* previous = nullptr;
  for (const auto& [ids, operation] : operations) {
    const KernelTensor& first = *operation.begin()->second;
    if (ids.size() > 1 && (previous == nullptr || previous->front() != ids.front())) {
      const std::string layer = first.op.substr(0, first.op.find('/'));
      ReadEdges(layers / Format("{}_{}.json", layer.substr(layer.find('_') + 1), ids[0]), {ids[0]}, producers, run);
    }
    std::vector<Value> values;
    for (const auto& [slot, tensor] : operation) {
      if (slot.first == Role::kOutput) outputs[{ids, slot.second}] = run.value_count() + values.size();
      Value& value = values.emplace_back(ValueOf(*tensor, run));
      DropCoarseStatistics(value);
      const auto producer = slot.first == Role::kInput ? producers.find({ids, slot.second}) : producers.end();
      if (producer != producers.end() && outputs.contains(producer->second)) value.producer = outputs[producer->second];
    }
    const bool encloses = previous != nullptr && std::ranges::mismatch(ids, *previous).in1 == ids.end();
    Operator op = OperatorOf(first, encloses, run);
    for (Ids above = ids; above.size() > 1 && op.parent == kNoIndex;) {
      above.pop_back();
      if (const auto parent = places.find(above); parent != places.end()) op.parent = parent->second;
    }
    run.Add(op, values);
    previous = &ids;
  }
  return run;
}

// The folder that holds those of the processes, if the path leads to one.
Path DataFolder(Path folder) {
  for (const char* name : {"atb_dump_data", "data"}) {
    if (IsFolder(folder / name)) folder /= name;
  }
  return folder;
}

class DumpReader final : public Reader {
 public:
  DumpReader() : Reader({.naming = Naming::kKernels}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    const bool is_table = path.filename() == kTableName && !IsFolder(path);
    if (!is_table && !IsFolder(path)) return std::nullopt;
    const Path folder = !is_table ? path : path.has_parent_path() ? path.parent_path() : ".";
    Source source = OneRun(path, folder);
    if (IsExecution(folder)) {
      source.runs[0].id = {ParseCount(AbsoluteFolder(folder).filename().native()),
                           DeviceOf(AbsoluteFolder(folder).parent_path())};
      return source;
    }
    if (is_table) return std::nullopt;
    source.runs.clear();
    source.lists_steps = true;
    source.lists_ranks = !DeviceOf(AbsoluteFolder(folder));
    const std::vector<Path> processes = source.lists_ranks ? FoldersIn(DataFolder(folder)) : std::vector{folder};
    for (const Path& process : processes) AddExecutions(process, source.runs);
    if (std::ranges::none_of(source.runs, IsExecution, &RunPlace::path)) return std::nullopt;
    const auto number = [](const RunPlace& place) { return std::pair(place.id.step, place.id.rank); };
    std::ranges::stable_sort(source.runs, {}, number);
    if (const auto twin = std::ranges::adjacent_find(source.runs, {}, number); twin != source.runs.end()) {
      Fail("{}: holds two dumps of one device, {} and {}; give one of those folders", path.native(),
           twin[0].path.parent_path().native(), twin[1].path.parent_path().native());
    }
    NoteFilesBeside(source);
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool&, Progress*) const override {
    return ReadAtbDump(place.path);
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    std::vector<Path> files = {place.path / kTableName};
    for (const KernelTensor& tensor : ListAtbDump(place.path).tensors) {
      if (!tensor.file.empty()) files.emplace_back(tensor.file);
    }
    return files;
  }

 private:
  // A device that dumped nothing keeps a run, so that it is missed.
  static void AddExecutions(const Path& process, std::vector<RunPlace>& runs) {
    const std::optional<int64_t> device = DeviceOf(AbsoluteFolder(process));
    if (!device) return;
    const size_t before = runs.size();
    for (const Path& execution : FoldersIn(process)) {
      if (const std::optional<int64_t> step = ParseCount(execution.filename().native()))
        runs.push_back({{step, device}, execution});
    }
    if (runs.size() == before) runs.push_back({{0, device}, process / "0"});
  }
};

}  // namespace

std::shared_ptr<const Reader> AtbReader() { return std::make_shared<DumpReader>(); }

AtbListing ListAtbDump(const Path& folder) {
  const Path table = folder / kTableName;
  if (!IsFile(table)) Fail("{}: is missing, and it lists the tensors; copy or dump it again", table.native());
  AtbListing listing{{.origin = folder}};
  std::optional<Columns> columns;
  std::vector<std::string> bad_rows;
  std::vector<std::string> tiled;
  try {
    ReadTable(table, [&](const TableRow& row) {
      if (!columns) return static_cast<void>(columns.emplace(table, row.cells));
      std::optional<KernelTensor> tensor = ParseRow(row, *columns, listing.origin);
      if (!tensor) return bad_rows.push_back(std::to_string(row.number));
      if (listing.tensors.empty()) {
        listing.process = row.Text(columns->titles[kProcessTitle]);
        listing.execution = row.Text(columns->titles["Execution Count"]);
      }
      if (!tensor->file.empty()) listing.detail = Detail::kElements;
      if (Contains(row.Text(columns->layout), "fractal")) tiled.push_back(Format("{}/{}", tensor->op, tensor->Place()));
      listing.tensors.push_back(std::move(*tensor));
    });
  } catch (const Error& error) {
    listing.gaps.emplace_back(error.what());
  }
  NoteBadRows(table, bad_rows, listing);
  NoteTiled(tiled, listing);
  if (!listing.tensors.empty()) return listing;
  if (!listing.gaps.empty()) throw Error(listing.gaps[0]);
  Fail("{}: lists no tensor; check ids and op_name in the dump's settings, and dump again", table.native());
}

}  // namespace opdiff::kernels
