// `compare` and `file_compare` for two .npy or two .h5 files. Folders of dumps go on to compare_folders.cc.

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/format.h"
#include "base/output_file.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/outputs.h"
#include "compat/timestamp.h"
#include "diagnose/measurements.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "match/by_name.h"
#include "read/hdf5/dump.h"

namespace opdiff::msaccucmp {
namespace {

TensorPtr OpenArray(const Path& path) {
  const TensorFile file = ReadTensorFile(path);
  if (file.tensors.size() != 1 || !file.skipped.empty()) {
    Fail("{}: does not hold one array and nothing else; compare such files with: opdiff TARGET GOLDEN", path.native());
  }
  return file.tensors[0].tensor;
}

Outcome MeasureArrays(const Path& target_file, const Path& golden_file, const MetricColumns& columns, WorkerPool& pool,
                      Progress* progress) {
  const TensorPtr target = OpenArray(target_file);
  const TensorPtr golden = OpenArray(golden_file);
  if (target->shape() != golden->shape()) {
    Fail("{}: has shape {}, but {} has {}; give arrays of one shape", target_file.native(), ShapeText(target->shape()),
         golden_file.native(), ShapeText(golden->shape()));
  }
  if (progress != nullptr) progress->bytes_known += target->size_bytes() + golden->size_bytes();
  const MetricCells row = columns.Cells({.metrics = Measure(*target, *golden, columns.options(), pool, progress),
                                         .scalar = IsScalar(target->shape()),
                                         .target_file = target_file.native(),
                                         .golden_file = golden_file.native(),
                                         .open = [&] { return std::pair(target, golden); }});
  Outcome outcome{.main_command = {target_file, golden_file}};
  const std::vector<std::string> titles = columns.Titles();
  for (size_t i = 0; i < titles.size(); ++i) outcome.lines.push_back(Format("{}: {}", titles[i], row.cells[i]));
  if (!row.reason.empty()) outcome.warnings.push_back(row.reason);
  return outcome;
}

Outcome CompareArrays(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  Outcome outcome =
      MeasureArrays(flags.target, flags.golden, MetricColumns(flags.algorithms, flags.max_elements), pool, progress);
  if (flags.output != CompareFlags().output) {
    outcome.warnings.push_back(
        Format("{}: nothing is written there for two .npy files; use file_compare for that", flags.output.native()));
  }
  return outcome;
}

constexpr double kFilteredCosine = 0.95;
constexpr size_t kLongestStem = 200;

struct Row {
  int64_t index = 0;
  std::string op{kNotComputed};
  std::string target_path{kNotComputed};
  std::string golden_path{kNotComputed};
  std::string dtype{kNotComputed};
  std::string shape{kNotComputed};
  MetricCells metrics;
  ValuePair values;

  void AddTo(ResultCsv& table) const {
    table.Add({std::to_string(index), op, target_path, golden_path, dtype, shape}, metrics);
  }
};

bool HasInputs(const Run& run) {
  return std::ranges::any_of(run.ops, [](const Operator& op) {
    return std::ranges::any_of(op.values, [](const Value& value) { return value.role == Role::kInput; });
  });
}

std::string WhyNotMeasured(const Value& target, const Value& golden) {
  if (!target.dtype() || !golden.dtype()) {
    return Format("The {}'s dataset is no array of numbers.", target.dtype() ? "golden" : "target");
  }
  return Format("The element counts differ: {} against {}.", ShapeText(target.shape()), ShapeText(golden.shape()));
}

class Comparison {
 public:
  Comparison(const CompareFlags& flags, WorkerPool& pool, Progress* progress)
      : columns_(flags.algorithms, flags.max_elements),
        target_(ReadHdf5Dump(flags.target)),
        golden_(ReadHdf5Dump(flags.golden)),
        has_inputs_(HasInputs(target_.run)) {
    if (!target_.from_npu) {
      Fail(
          "{}: holds tensors of a CPU or GPU, but -m must be the NPU's dump; swap -m and -g, or run opdiff TARGET "
          "GOLDEN",
          target_.run.origin);
    }
    // A dump of outputs alone is that of overflow detection, which skips operators, so counting them would mislead.
    pairing_ = PairAcrossBackends(target_.run, golden_.run, [this](size_t target, size_t golden) {
      return has_inputs_ || target_.orders[target] == golden_.orders[golden];
    });
    measurements_ = MeasurePairs(target_.run, golden_.run, pairing_, columns_.options(), pool, progress);
  }

  Outcome Write(const Path& folder, bool filter) const {
    Outcome outcome{.warnings = target_.run.gaps, .main_command = {target_.run.origin, golden_.run.origin}};
    outcome.warnings.insert(outcome.warnings.end(), golden_.run.gaps.begin(), golden_.run.gaps.end());
    const ReservedTimestamp time(folder, std::time(nullptr));
    const std::vector<Row> rows = Rows();
    ResultCsv table(folder / Format("result_{}.csv", time.text()), Titles());
    for (const Row& row : rows) row.AddTo(table);
    outcome.tables.push_back(table.Commit());
    if (filter) WriteFiltered(rows, folder / Format("result_{}_filtered", time.text()), outcome);
    return outcome;
  }

 private:
  std::vector<std::string> Titles() const {
    return TitlesWithMetrics({"Index", "NPUDump", "NPUDumpPath", "GroundTruthPath", "DataType", "Shape"}, columns_);
  }

  MetricCells NoMatch(std::string_view what, std::string_view side) const {
    return columns_.Failed(Format("No data match with {} in {} dump data.", what, side));
  }

  MetricCells CellsOf(const ValuePair& pair) const {
    const size_t index = pairing_.IndexOf(pair);
    if (const auto* unreadable = measurements_.Get<Unreadable>(index)) return columns_.Failed(unreadable->message);
    const auto* metrics = measurements_.Get<Metrics>(index);
    if (metrics == nullptr) return columns_.Failed(WhyNotMeasured(*pair.target, *pair.golden));
    return columns_.Cells({.metrics = *metrics,
                           .scalar = IsScalar(pair.target->shape()),
                           .only_cosine = pair.target->dtype() == DType::kBool && pair.golden->dtype() == DType::kBool,
                           .target_file = target_.run.origin,
                           .golden_file = golden_.run.origin});
  }

  Row TensorRow(Row row, const ValuePair& pair) const {
    row.values = pair;
    if (pair.target != nullptr) row.target_path = pair.target->file;
    if (pair.golden != nullptr) row.golden_path = pair.golden->file;
    if (pair.target == nullptr || pair.golden == nullptr) {
      row.metrics = NoMatch(pair.Either().file, pair.target != nullptr ? "golden" : "my");
      return row;
    }
    row.dtype = pair.target->signature->dtype_name;
    row.shape = ShapeCell(pair.target->shape());
    row.metrics = CellsOf(pair);
    return row;
  }

  std::vector<Row> Rows() const {
    std::vector<Row> rows;
    for (const OpPair& op : pairing_.ops) {
      if (op.target == nullptr) {
        const std::string path = Format("/{}/{}", op.golden->stem, golden_.orders[op.golden - golden_.run.ops.data()]);
        rows.push_back({.index = std::min(target_.orders.back(), INT64_MAX - 1) + 1,
                        .golden_path = path,
                        .metrics = NoMatch(path, "my")});
        continue;
      }
      Row row{.index = target_.orders[op.target - target_.run.ops.data()], .op = std::string(op.target->stem)};
      if (op.golden == nullptr) {
        row.metrics = NoMatch("op:" + row.op, "golden");
        rows.push_back(row);
        continue;
      }
      for (const ValuePair& pair : pairing_.ValuesOf(op)) {
        if (has_inputs_ || pair.Either().role != Role::kInput) rows.push_back(TensorRow(row, pair));
      }
    }
    return rows;
  }

  // Names the file after the dataset's path, with nothing in it that could lead elsewhere.
  static void SaveTensor(const Run& run, const Value* value, const Path& prefix, std::set<Path>& taken,
                         Outcome& outcome) {
    if (value == nullptr) return;
    std::string stem(value->file.substr(0, kLongestStem));
    std::ranges::replace_if(
        stem, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (!taken.insert(prefix.native() + stem).second) stem += Format("-{}", value->id);
    const Path file = prefix.native() + stem + ".npy";
    TensorPtr tensor;
    try {
      tensor = run.open(*value);
    } catch (const Error& error) {
      outcome.warnings.emplace_back(error.what());
      return;
    }
    WriteNpy(*tensor, file);
    outcome.files.push_back(file);
  }

  void WriteFiltered(const std::vector<Row>& rows, const Path& folder, Outcome& outcome) const {
    ResultCsv table(folder / "filtered_result.csv", Titles());
    outcome.files.push_back(folder / "filtered_result.csv");
    std::set<Path> taken;
    for (const Row& row : rows) {
      if (std::strtod(row.metrics.cosine.c_str(), nullptr) > kFilteredCosine) continue;
      row.AddTo(table);
      SaveTensor(target_.run, row.values.target, folder / "my_dump", taken, outcome);
      SaveTensor(golden_.run, row.values.golden, folder / "gold_dump", taken, outcome);
    }
    table.Commit();
  }

  MetricColumns columns_;
  Hdf5Dump target_;
  Hdf5Dump golden_;
  bool has_inputs_;
  Pairing pairing_;
  Measurements measurements_;
};

Outcome CompareHdf5(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(flags.output);
  return Comparison(flags, pool, progress).Write(flags.output, flags.post_process);
}

}  // namespace

Outcome FileCompare(const FileCompareFlags& flags, WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(flags.output);
  std::vector<Algorithm> algorithms = AllAlgorithms();
  std::erase_if(algorithms, [](const Algorithm& algorithm) {
    return algorithm.metric == Metric::kDivergence || algorithm.metric == Metric::kDeviation;
  });
  Outcome outcome = MeasureArrays(flags.target, flags.golden, MetricColumns(algorithms), pool, progress);
  const ReservedTimestamp time(flags.output, std::time(nullptr));
  OutputFile file(flags.output / Format("file_result_{}.txt", time.text()));
  for (const std::string& line : outcome.lines) file.Write(line + '\n');
  file.Commit();
  outcome.files.push_back(file.path());
  return outcome;
}

Outcome Compare(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  const Inputs inputs = InputsOf(flags.target, flags.golden);
  if (inputs == Inputs::kFolders) {
    for (const Path& path : {flags.target, flags.golden}) {
      if (IsFile(path))
        Fail("{}: is a file; give two folders of dumps, two .npy files or two .h5 files", path.native());
    }
    return CompareFolders(flags, pool, progress);
  }
  if (flags.graphs.Any()) Fail("{}: is a file, which needs no graph; leave that out", flags.target.native());
  return inputs == Inputs::kHdf5 ? CompareHdf5(flags, pool, progress) : CompareArrays(flags, pool, progress);
}

}  // namespace opdiff::msaccucmp
