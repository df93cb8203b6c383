// The tables of `compare -m torchair`. Tensors pair by their positions, as in msprobe, and not along the graph's edges.

#include "read/ascend/torchair.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/kernels/table.h"
#include "compat/timestamp.h"
#include "read/ascend/torchair_graph.h"
#include "read/ascend/view.h"
#include "read/folders.h"
#include "tensor/blocks.h"

namespace opdiff::msprobe {
namespace {

using ascend::DumpSet;
using ascend::Item;
using ascend::Record;

constexpr size_t kMetricCount = 7;

std::vector<std::string> Titles() {
  std::vector<std::string> titles = {"token_id", "data_id"};
  for (const char* side : {"golden", "my"}) {
    for (const char* title : {"data_path", "op_type", "dtype", "shape", "max_value", "min_value", "mean_value"})
      titles.push_back(Format("{}_{}", side, title));
  }
  titles.insert(titles.end(),
                {"cosine_similarity", "max_relative_error", "mean_relative_error", "max_absolute_error",
                 "mean_absolute_error", "kl_divergence", "relative_euclidean_distance", "cmp_fail_reason"});
  return titles;
}

// One side of a row.
struct Dumped {
  const Item* item = nullptr;
  std::string path;
};

struct Link {
  Dumped target;
  Dumped golden;
  std::string problem;  // The operator's file cannot be read.
};

std::vector<Dumped> ItemsOf(const Record* record, Role role, bool of_device) {
  std::vector<Dumped> items;
  if (record == nullptr) return items;
  for (const Item& item : record->Items(role)) {
    const std::string place = Format(",{},{}", role == Role::kOutput ? "outputs" : "inputs", item.index);
    items.push_back({&item, AbsolutePath(item.file) + (of_device ? place : "")});
  }
  return items;
}

class Linker {
 public:
  Linker(const ascend::SourceGraph& graph, const DumpSet& target, const DumpSet& golden)
      : graph_(graph), ops_(graph.rules().ops), target_(target), golden_(golden), is_fx_(!golden.is_device()) {}

  // In the graph's order, after the operators that it lacks. The golden's other operators come last.
  std::vector<Link> MakeLinks() && {
    std::vector<std::tuple<int64_t, std::string_view, const Record*, std::vector<uint32_t>>> order;
    for (const Record& record : target_.records()) {
      std::vector<uint32_t> originals = graph_.OriginalsOf(record.name);
      order.emplace_back(originals.size() == 1 ? int64_t{originals[0]} : -1, record.name, &record,
                         std::move(originals));
    }
    std::ranges::sort(order);
    for (const auto& [place, name, record, originals] : order) AddOperator(*record, originals);
    for (const Record& record : golden_.records()) {
      if (!used_.contains(&record)) Zip({}, ItemsOf(&record, Role::kOutput, !is_fx_));
    }
    return std::move(links_);
  }

 private:
  const Record* GoldenOf(uint32_t op) {
    const Record* record = golden_.Find(is_fx_ ? graph_.FxNodeOf(ops_[op]) : ops_[op].name);
    used_.insert(record);
    return record;
  }

  void Zip(const std::vector<Dumped>& target, const std::vector<Dumped>& golden) {
    for (size_t i = 0; i < std::max(target.size(), golden.size()); ++i)
      links_.push_back({i < target.size() ? target[i] : Dumped(), i < golden.size() ? golden[i] : Dumped()});
  }

  // Those of the originals' inputs that come from outside the group.
  std::vector<Dumped> OuterInputs(const std::vector<uint32_t>& originals) {
    std::vector<Dumped> inputs;
    for (const uint32_t op : originals) {
      const std::vector<Dumped> dumped = ItemsOf(GoldenOf(op), Role::kInput, true);
      for (size_t i = 0; i < ops_[op].inputs.size(); ++i) {
        if (!std::ranges::binary_search(originals, ops_[op].inputs[i].op))
          inputs.push_back(i < dumped.size() ? dumped[i] : Dumped());
      }
    }
    return inputs;
  }

  void AddOperator(const Record& record, const std::vector<uint32_t>& originals) {
    if (!record.problem.empty()) links_.push_back({{nullptr, AbsolutePath(record.file)}, {}, record.problem});
    const std::vector<Dumped> inputs = ItemsOf(&record, Role::kInput, true);
    const std::vector<Dumped> outputs = ItemsOf(&record, Role::kOutput, true);
    if (is_fx_ && originals.empty() && IsOneOf(record.type, {"Cast", "TransData"})) return Zip(outputs, inputs);
    const Record* same = is_fx_ ? nullptr : golden_.FindSame(record, target_);
    used_.insert(same);
    const bool by_graph = same == nullptr && !originals.empty();
    for (const uint32_t op : by_graph ? originals : std::vector<uint32_t>()) GoldenOf(op);
    Zip(inputs, by_graph && !is_fx_ ? OuterInputs(originals)
                                    : ItemsOf(by_graph ? GoldenOf(originals[0]) : same, Role::kInput, !is_fx_));
    Zip(outputs, ItemsOf(by_graph ? GoldenOf(originals.back()) : same, Role::kOutput, !is_fx_));
  }

  const ascend::SourceGraph& graph_;
  const std::vector<ascend::RuleOp>& ops_;
  const DumpSet& target_;
  const DumpSet& golden_;
  bool is_fx_;
  std::set<const Record*> used_;
  std::vector<Link> links_;
};

// The two tensors have equally many elements, which are finite. `tops` are their largest.
std::array<double, kMetricCount> MetricsOf(const Tensor& golden, const Tensor& target, std::array<double, 2> tops) {
  constexpr double kTiny = 0x1p-23;
  double product = 0;
  std::array<double, 3> squares{};   // Of the golden, of the target, and of their difference.
  std::array<double, 2> relative{};  // The largest error, and the sum of all.
  std::array<double, 2> absolute{};
  std::array<double, 2> weights{};  // The sums below the two softmaxes.
  double weighted = 0;
  ForEachBlock<double>(golden, [&](uint64_t first, const std::vector<double>& goldens) {
    const std::vector<double> targets = ReadNumbers<double>(target, first, goldens.size());
    for (size_t i = 0; i < goldens.size(); ++i) {
      const double g = goldens[i];
      const double t = targets[i];
      const double error = std::abs(g) > kTiny ? std::abs(t - g) : 0;
      const double ratio = error / std::max(std::abs(g), kTiny);
      const double weight = std::exp(g - tops[0]);
      product += g * t;
      squares = {squares[0] + g * g, squares[1] + t * t, squares[2] + (t - g) * (t - g)};
      relative = {std::max(relative[0], ratio), relative[1] + ratio};
      absolute = {std::max(absolute[0], error), absolute[1] + error};
      weights = {weights[0] + weight, weights[1] + std::exp(t - tops[1])};
      weighted += weight * ((g - tops[0]) - (t - tops[1]));
    }
  });
  const auto count = static_cast<double>(golden.elements());
  const bool has_zero = squares[0] == 0 || squares[1] == 0;
  const double cosine = has_zero ? (squares[2] == 0 ? 1 : 0) : product / std::sqrt(squares[0] * squares[1]);
  return {std::round(cosine * 1e10) / 1e10,
          relative[0],
          relative[1] / count,
          absolute[0],
          absolute[1] / count,
          std::max(0.0, weighted / weights[0] + std::log(weights[1] / weights[0])),
          squares[2] == 0 ? 0 : std::sqrt(squares[2] / squares[0])};
}

std::string WhyNotCompared(const std::array<TensorPtr, 2>& tensors, bool finite) {
  if (!tensors[0]) return "The golden has no such tensor.";
  if (!tensors[1]) return "Only the golden has this tensor.";
  if (tensors[0]->elements() != tensors[1]->elements()) return "The two have other numbers of elements.";
  if (tensors[0]->elements() == 0) return "The two are empty.";
  if (IsComplex(tensors[0]->dtype()) || IsComplex(tensors[1]->dtype())) return "Complex numbers have no such metrics.";
  if ((tensors[0]->dtype() == DType::kInt8) != (tensors[1]->dtype() == DType::kInt8)) return "Only one side is int8.";
  return finite ? "" : "The data includes NaN or infinity.";
}

// The row's data_id is yet to be set.
KernelRow MakeRow(const Link& link, int64_t token) {
  KernelRow row{.cells = {token, ""}, .failure = link.problem};
  std::array<TensorPtr, 2> tensors;
  std::array<double, 2> tops{};
  bool finite = true;
  for (size_t side = 0; side < 2; ++side) {
    const Dumped& dumped = side == 0 ? link.golden : link.target;
    std::array<Cell, 7> cells = {dumped.path};
    try {
      if (dumped.item != nullptr) tensors[side] = ascend::BestView(dumped.item->tensor, {}, {}).Open();
      if (const TensorPtr& tensor = tensors[side]) {
        const auto [most, least, mean, norm] = StatisticsOf(*tensor);
        cells = {dumped.path, "",    Format("torch.{}", Name(tensor->dtype())), ShapeText(tensor->shape()),
                 most,        least, InPrecisionOf(DType::kFloat32, mean)};
        tops[side] = most;
        finite = finite && std::isfinite(norm);
      }
    } catch (const Error& error) {
      row.failure = error.what();
    }
    row.cells.insert(row.cells.end(), cells.begin(), cells.end());
  }
  const std::string reason = row.failure.empty() ? WhyNotCompared(tensors, finite) : row.failure;
  row.compared = reason.empty();
  if (row.compared) {
    const std::array<double, kMetricCount> metrics = MetricsOf(*tensors[0], *tensors[1], tops);
    row.cells.insert(row.cells.end(), metrics.begin(), metrics.end());
    row.low = metrics[0] < 0.99;
  } else {
    row.cells.resize(row.cells.size() + kMetricCount);
  }
  row.cells.emplace_back(reason);
  return row;
}

// The rows of one graph on one rank.
struct Report {
  explicit Report(const Path& file) : graph(file) {}

  // Rows without a partner get the last numbers, so that the others have msprobe's. All then go by their files' times.
  std::vector<KernelRow> Finish() && {
    std::ranges::stable_sort(rows, {}, [](const Entry& entry) { return !entry.paired; });
    for (size_t i = 0; i < rows.size(); ++i) rows[i].row.cells[1] = static_cast<int64_t>(i);
    std::ranges::stable_sort(
        rows, {}, [](const Entry& entry) { return std::pair(entry.time.empty(), std::string_view(entry.time)); });
    std::vector<KernelRow> sorted;
    sorted.reserve(rows.size());
    for (Entry& entry : rows) sorted.push_back(std::move(entry.row));
    return sorted;
  }

  struct Entry {
    KernelRow row;
    std::string time;
    bool paired = false;
  };

  ascend::SourceGraph graph;
  std::vector<Entry> rows;
};

Path FirstFolder(const RunPlace& place) { return place.parts.empty() ? place.path : place.parts[0]; }

void AddToken(const PlacePair& places, Report& report, WorkerPool& pool, msaccucmp::Outcome& outcome) {
  const auto read = [&](const RunPlace& place) {
    std::shared_ptr<DumpSet> dumps = ascend::ReadDumpSide(place, {}, ascend::SliceKeys::kWithoutGraph, pool).dumps;
    AddMessages(dumps->warnings(), outcome.warnings);
    AddMessages(dumps->losses(), outcome.failures);
    return dumps;
  };
  const auto target = read(places.target);
  const auto golden = read(places.golden);
  const std::vector<Link> links = Linker(report.graph, *target, *golden).MakeLinks();
  const int64_t token = ascend::TokenOf(FirstFolder(places.target));
  std::vector<Report::Entry> rows(links.size());
  pool.ForEach(links.size(), [&](size_t i) {
    const std::string& path = links[i].target.path;
    rows[i] = {MakeRow(links[i], token), path.substr(path.rfind('.') + 1),
               links[i].target.item && links[i].golden.item};
  });
  std::ranges::move(rows, std::back_inserter(report.rows));
}

// "rank0_", or an empty text in an older tree.
std::string RankInName(const RunPlace& place) {
  for (const Path& part : AbsoluteFolder(FirstFolder(place))) {
    if (const std::optional<int64_t> rank = ascend::GlobalRankOf(part)) return Format("rank{}_", *rank);
  }
  return "";
}

}  // namespace

msaccucmp::Outcome CompareTorchAir(const KernelFlags& flags, WorkerPool& pool, Progress* progress) {
  msaccucmp::Outcome outcome;
  Plan plan = PlanKernelTables(
      flags, {{{ascend::DeviceDumpReader()}, {ascend::DeviceDumpReader(), ascend::FxDumpReader()}}},
      "holds no such dump as -m torchair takes; give msprobe_ge_dump as -tp, and that or msprobe_fx_dump as -gp",
      outcome);
  std::ranges::stable_sort(plan.pairs, {}, [](const PlacePair& pair) { return pair.target.id.rank; });
  std::map<std::string, size_t> written;  // By RankInName.
  std::map<size_t, ReservedTimestamp> times;
  const std::time_t start = std::time(nullptr);
  std::optional<Report> report;
  RunPlace first;
  const auto write = [&] {
    if (!report || report->rows.empty()) return;
    const std::string rank = RankInName(first);
    const ReservedTimestamp& time = times.try_emplace(written[rank]++, flags.output, start).first->second;
    WriteKernelTable(flags.output / Format("msprobe_cmp_report_{}{}.csv", rank, time.text()), Titles(),
                     std::move(*report).Finish(), pool, outcome);
    report.reset();
  };
  ForEachPair(plan, progress, outcome, [&](const PlacePair& places) {
    const Path graph = ascend::FindTorchAirGraph(FirstFolder(places.target));
    if (graph.empty()) {
      Fail("{}: has no graph for the dumps of rank {}; keep its dynamo_original_*.txt in msprobe_ge_dump",
           flags.target.native(), places.target.id.rank.value_or(0));
    }
    if (!report || report->graph.rules().file != graph || first.id.rank != places.target.id.rank) {
      write();
      report.emplace(graph);
      first = places.target;
    }
    AddToken(places, *report, pool, outcome);
  });
  write();
  return outcome;
}

}  // namespace opdiff::msprobe
