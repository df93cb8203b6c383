// The tables of `compare --rank`, for the kernel dumps of MindSpore's static graph.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/kernels/table.h"
#include "compat/timestamp.h"
#include "read/kernels/mindspore.h"
#include "read/kernels/mindspore_files.h"

namespace opdiff::msprobe {
namespace {

using kernels::KernelListing;
using kernels::KernelTensor;

constexpr std::string_view kStatistics[] = {"max", "min", "mean", "l2norm"};

std::vector<std::string> Titles(bool of_tensors) {
  std::vector<std::string> titles;
  for (const char* title : {"Name", "Dtype", "Tensor Shape"})
    titles.insert(titles.end(), {Format("NPU {}", title), Format("Bench {}", title)});
  for (const char* side : {"NPU", "Bench"}) {
    for (const std::string_view name : kStatistics) titles.push_back(Format("{} {}", side, name));
  }
  titles.insert(titles.end(), {"Accuracy Reached or Not", "Err_message"});
  if (of_tensors) {
    titles.insert(titles.end(), {"Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr", "One Thousandth Err Ratio",
                                 "Five Thousandths Err Ratio"});
  } else {
    titles.insert(titles.end(), {"Max diff", "Min diff", "Mean diff", "L2norm diff", "MaxRelativeErr", "MinRelativeErr",
                                 "MeanRelativeErr", "NormRelativeErr", "NPU CSV File", "Bench CSV File"});
  }
  return titles;
}

std::string KeyOf(const KernelTensor& tensor) { return Format("{}.{}.{}", tensor.op, tensor.task, tensor.Place()); }

// With no more digits than tell a float32 from its neighbours.
double Shortest(float number) {
  char digits[32];
  return ParseReal({digits, std::to_chars(digits, std::end(digits), number).ptr}).value_or(number);
}

Cell NumberCell(std::optional<double> number) {
  if (number && std::isfinite(*number)) return *number;
  return !number ? "" : std::isnan(*number) ? "Nan" : NumberText(*number);
}

// The cells "Accuracy Reached or Not" and "Err_message".
struct Verdict {
  std::string reached;
  std::string message;
};

// Nothing if the two can be compared.
std::optional<Verdict> Mismatch(const TensorPair& pair) {
  if (pair[1] == nullptr) return Verdict{"", "Only the NPU dump has this tensor.\n"};
  if (pair[0] == nullptr) return Verdict{"", "Only the bench dump has this tensor.\n"};
  if (pair[0]->shape != pair[1]->shape) return Verdict{"No", "Shape of NPU and bench Tensor do not match.\n"};
  return std::nullopt;
}

void AddBoth(const TensorPair& pair, const std::function<std::string(const KernelTensor&)>& text, KernelRow& row) {
  for (const KernelTensor* side : pair) row.cells.emplace_back(side != nullptr ? text(*side) : "");
}

Cell ExtremeCell(DType dtype, double number) {
  if (dtype == DType::kBool) return number != 0 ? "True" : "False";
  if (IsExact(dtype) && std::abs(number) < 0x1p63) return static_cast<int64_t>(number);
  return NumberCell(dtype == DType::kFloat64 ? number : Shortest(static_cast<float>(number)));
}

Verdict JudgeTensors(const TensorPair& pair, const PairOfFiles& files) {
  if (!files.failure.empty()) return {"", files.failure + '\n'};
  if (!files.metrics) return Mismatch(pair).value();
  if (files.metrics->nonfinite_mismatches > 0)
    return {"No", "The position of inf or nan in NPU and bench Tensor do not match.\n"};
  if (pair[0]->shape.empty() && files.metrics->Identical())
    return {"", "This is type of scalar data, can not compare.\n"};
  const double cosine = files.numbers[MetricCells::kCosine].value_or(1);
  const double error = files.metrics->max_absolute_error;
  // Any two scalars of one sign have a cosine of 1.
  const bool is_near = pair[0]->shape.empty() ? files.metrics->max_relative_error <= 0.01 : cosine >= 0.99;
  return {cosine >= 0.9 && error <= 1 && (is_near || error <= 0.001) ? "Yes" : "No"};
}

KernelRow RowOfTensors(const TensorPair& pair, WorkerPool& pool) {
  const PairOfFiles files = MeasureFiles(pair, true, pool);
  KernelRow row{.compared = files.metrics.has_value(), .failure = files.failure};
  const auto shape = [](const KernelTensor& tensor) {
    if (!tensor.problem.empty()) return std::string();
    return tensor.shape.size() == 1 ? Format("[{},]", tensor.shape[0]) : ShapeText(tensor.shape);
  };
  AddBoth(
      pair, [](const KernelTensor& tensor) { return AbsolutePath(tensor.file); }, row);
  AddBoth(pair, &KernelTensor::dtype, row);
  AddBoth(pair, shape, row);
  for (size_t side = 0; side < 2; ++side) {
    for (size_t i = 0; i < kStatisticCount; ++i) {
      const DType dtype = files.dtypes[side];
      const auto& numbers = files.statistics[side];
      row.cells.push_back(!numbers    ? Cell("")
                          : i < kMean ? ExtremeCell(dtype, (*numbers)[i])
                                      : NumberCell(InPrecisionOf(dtype, (*numbers)[i])));
    }
  }
  const Verdict verdict = JudgeTensors(pair, files);
  row.cells.insert(row.cells.end(), {verdict.reached, verdict.message});
  for (const std::optional<double>& number : files.numbers)
    row.cells.push_back(verdict.message.empty() ? NumberCell(number) : "");
  row.low = row.compared && !(files.numbers[MetricCells::kCosine].value_or(files.metrics->elements == 0) >= 0.99);
  return row;
}

using Statistics = std::array<std::optional<float>, kStatisticCount>;

Statistics StatisticsIn(const KernelTensor* tensor) {
  Statistics numbers;
  for (size_t i = 0; i < kStatisticCount && tensor != nullptr; ++i) {
    if (const std::optional<double> number = ParseReal(tensor->statistics[i])) numbers[i] = static_cast<float>(*number);
  }
  return numbers;
}

Verdict JudgeStatistics(const Statistics& target, const Statistics& golden) {
  if (!target[kMax] || !golden[kMax]) return {"", "The dumps have no Max Value for this tensor.\n"};
  const double own = target[kMax].value();
  const double other = golden[kMax].value();
  if (own == other) return {"Yes"};
  // msprobe keeps the sign, and so passes any target that is too small.
  return {std::abs(own - other) / (std::max(std::abs(own), std::abs(other)) + 1e-10) <= 0.5 ? "Yes" : "No"};
}

KernelRow RowOfStatistics(const TensorPair& pair) {
  const auto cell = [](std::optional<float> number) { return number ? NumberCell(Shortest(*number)) : ""; };
  KernelRow row;
  AddBoth(pair, KeyOf, row);
  AddBoth(pair, &KernelTensor::dtype, row);
  AddBoth(
      pair, [](const KernelTensor& tensor) { return Format("[{}]", JoinedAxes(tensor.shape, ",")); }, row);
  const Statistics target = StatisticsIn(pair[0]);
  const Statistics golden = StatisticsIn(pair[1]);
  for (const Statistics& side : {target, golden}) std::ranges::transform(side, std::back_inserter(row.cells), cell);
  const std::optional<Verdict> mismatch = Mismatch(pair);
  const Verdict verdict = mismatch.value_or(JudgeStatistics(target, golden));
  row.cells.insert(row.cells.end(), {verdict.reached, verdict.message});
  std::array<Cell, 2 * kStatisticCount> differences;
  for (size_t i = 0; i < kStatisticCount && !mismatch; ++i) {
    if (!target[i] || !golden[i]) continue;
    const float difference = target[i].value() - golden[i].value();
    const float percent = std::abs(difference / golden[i].value()) * 100;
    differences[i] = cell(difference);
    differences[kStatisticCount + i] = golden[i] == 0.0F     ? std::string(kAbsent)
                                       : std::isnan(percent) ? "Nan"
                                                             : NumberText(Shortest(percent)) + '%';
    row.compared = true;
  }
  row.cells.insert(row.cells.end(), differences.begin(), differences.end());
  AddBoth(
      pair, [](const KernelTensor& tensor) { return AbsolutePath(tensor.table); }, row);
  return row;
}

std::vector<TensorPair> PairsInOrder(const KernelListing& target, const KernelListing& golden) {
  std::vector<std::pair<std::string, TensorPair>> keyed;
  for (const TensorPair& pair : PairByKey(target, golden, KeyOf))
    keyed.emplace_back(KeyOf(*pair[pair[0] != nullptr ? 0 : 1]), pair);
  std::ranges::stable_sort(keyed, {}, &std::pair<std::string, TensorPair>::first);
  std::vector<TensorPair> pairs;
  pairs.reserve(keyed.size());
  for (const auto& [key, pair] : keyed) pairs.push_back(pair);
  return pairs;
}

}  // namespace

msaccucmp::Outcome CompareStaticGraph(const KernelFlags& flags, WorkerPool& pool, Progress* progress) {
  msaccucmp::Outcome outcome;
  const Plan plan = PlanKernelTables(
      flags, {{{kernels::MindSporeReader()}, {kernels::MindSporeReader()}}},
      "holds no kernel dump of MindSpore's static graph, for which --rank and --step are; give the folder that holds "
      "rank_0, or leave them out",
      outcome);
  const ReservedTimestamp time(flags.output, std::time(nullptr));
  ForEachPair(plan, progress, outcome, [&](const PlacePair& places) {
    const KernelListing target = kernels::ListKernelDump(places.target, pool);
    const KernelListing golden = kernels::ListKernelDump(places.golden, pool);
    for (const KernelListing* side : {&target, &golden}) AddMessagesOf(*side, outcome);
    const bool of_tensors = target.detail == Detail::kElements;
    if (of_tensors != (golden.detail == Detail::kElements)) {
      Fail("{}: holds {}, and {} does not; dump both with the same saved_data", target.origin,
           of_tensors ? "tensors" : "only statistics", golden.origin);
    }
    const std::vector<TensorPair> pairs = PairsInOrder(target, golden);
    std::vector<KernelRow> rows(pairs.size());
    pool.ForEach(rows.size(),
                 [&](size_t i) { rows[i] = of_tensors ? RowOfTensors(pairs[i], pool) : RowOfStatistics(pairs[i]); });
    const RunId& id = places.target.id;
    WriteKernelTable(flags.output / Format("compare_result_{}_{}_{}.{}", id.rank.value_or(0), id.step.value_or(0),
                                           time.text(), flags.xlsx ? "xlsx" : "csv"),
                     Titles(of_tensors), rows, pool, outcome);
  });
  return outcome;
}

}  // namespace opdiff::msprobe
