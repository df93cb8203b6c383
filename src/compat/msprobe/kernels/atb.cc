// The workbook of `compare -m atb`, whose cells are all text.

#include "read/kernels/atb.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/kernels/table.h"
#include "compat/timestamp.h"

namespace opdiff::msprobe {
namespace {

using kernels::AtbListing;
using kernels::KernelTensor;

constexpr std::string_view kStatistics[] = {"Max", "Min", "Mean", "Norm"};

std::vector<std::string> Titles(bool of_tensors) {
  std::vector<std::string> titles;
  const auto add_both = [&](std::string_view title) {
    titles.insert(titles.end(), {Format("Target {}", title), Format("Golden {}", title)});
  };
  for (const char* title : {"Data Name", "Device and PID", "Execution Count", "Data Type", "Data Shape"})
    add_both(title);
  if (of_tensors) {
    titles.insert(titles.end(), {"Cosine", "Euc Distance", "Max Absolute Err", "Max Relative Err",
                                 "One Thousandth Err Ratio", "Five Thousandth Err Ratio"});
  } else {
    for (const std::string_view name : kStatistics) titles.push_back(Format("{} Diff", name));
    for (const std::string_view name : kStatistics) titles.push_back(Format("Relative Err of {}(%)", name));
  }
  std::ranges::for_each(kStatistics, add_both);
  return titles;
}

std::string NameOf(const KernelTensor& tensor) { return Format("{}/{}", tensor.op, tensor.Place()); }

std::string TextOf(std::optional<double> number) { return number ? NumberText(*number) : std::string(kAbsent); }

void AddBoth(const TensorPair& pair, const std::function<std::string(size_t side)>& text, KernelRow& row) {
  for (size_t side = 0; side < 2; ++side) row.cells.emplace_back(pair[side] ? text(side) : std::string(kAbsent));
}

void AddTensorCells(const TensorPair& pair, WorkerPool& pool, KernelRow& row) {
  const PairOfFiles files = MeasureFiles(pair, false, pool);
  for (const std::optional<double>& number : files.numbers) row.cells.emplace_back(TextOf(number));
  for (size_t i = 0; i < kStatisticCount; ++i) {
    const auto text = [&](size_t side) {
      if (!files.statistics[side]) return TextOf({});
      const double number = files.statistics[side].value()[i];
      return NumberText(i < kMean ? number : InPrecisionOf(files.dtypes[side], number));
    };
    AddBoth(pair, text, row);
  }
  row.compared = files.metrics.has_value();
  row.low = row.compared && !(files.numbers[MetricCells::kCosine].value_or(files.metrics->elements == 0) >= 0.99);
  row.failure = files.failure;
}

void AddStatisticCells(const TensorPair& pair, KernelRow& row) {
  std::array<std::optional<double>, kStatisticCount> differences;
  std::array<std::optional<double>, kStatisticCount> percents;
  for (size_t i = 0; i < kStatisticCount && pair[0] != nullptr && pair[1] != nullptr; ++i) {
    const std::optional<double> target = ParseReal(pair[0]->statistics[i]);
    const std::optional<double> golden = ParseReal(pair[1]->statistics[i]);
    if (!target || !golden) continue;
    differences[i] = *target - *golden;
    if (*golden != 0) percents[i] = std::abs((*target - *golden) / *golden) * 100;
    row.compared = true;
  }
  for (const std::optional<double>& number : differences) row.cells.emplace_back(TextOf(number));
  for (const std::optional<double>& number : percents) row.cells.emplace_back(TextOf(number));
  for (size_t i = 0; i < kStatisticCount; ++i)
    AddBoth(
        pair, [&](size_t side) { return pair[side]->statistics[i]; }, row);
}

KernelRow MakeRow(const std::array<AtbListing, 2>& sides, const TensorPair& pair, bool of_tensors, WorkerPool& pool) {
  KernelRow row;
  AddBoth(
      pair, [&](size_t side) { return NameOf(*pair[side]); }, row);
  AddBoth(
      pair, [&](size_t side) { return sides[side].process; }, row);
  AddBoth(
      pair, [&](size_t side) { return sides[side].execution; }, row);
  AddBoth(
      pair, [&](size_t side) { return pair[side]->dtype; }, row);
  AddBoth(
      pair, [&](size_t side) { return JoinedAxes(pair[side]->shape, "x"); }, row);
  of_tensors ? AddTensorCells(pair, pool, row) : AddStatisticCells(pair, row);
  return row;
}

}  // namespace

msaccucmp::Outcome CompareAtb(const KernelFlags& flags, WorkerPool& pool, Progress* progress) {
  msaccucmp::Outcome outcome;
  const Plan plan = PlanKernelTables(flags, {{{kernels::AtbReader()}, {kernels::AtbReader()}}},
                                     "holds no ATB dump; give atb_dump_data/data/<device>_<pid>/<execution>", outcome);
  const std::time_t start = std::time(nullptr);
  ForEachPair(plan, progress, outcome, [&](const PlacePair& places) {
    const std::array sides = {kernels::ListAtbDump(places.target.path), kernels::ListAtbDump(places.golden.path)};
    for (const AtbListing& side : sides) AddMessagesOf(side, outcome);
    const bool of_tensors = sides[0].detail == Detail::kElements && sides[1].detail == Detail::kElements;
    if (sides[0].detail != sides[1].detail) {
      outcome.warnings.push_back(
          Format("{}: only one side has tensors, so only statistics are compared; dump both with the same task",
                 sides[0].origin));
    }
    const std::vector<TensorPair> pairs = PairByKey(sides[0], sides[1], NameOf);
    std::vector<KernelRow> rows(pairs.size());
    pool.ForEach(rows.size(), [&](size_t i) { rows[i] = MakeRow(sides, pairs[i], of_tensors, pool); });
    const RunId& id = places.target.id;
    const Path folder = plan.pairs.size() == 1
                            ? flags.output
                            : flags.output / Format("step{}/rank{}", id.step.value_or(0), id.rank.value_or(0));
    const ReservedTimestamp time(folder, start);
    WriteKernelTable(folder / Format("atb_{}_compare_result_{}.xlsx", of_tensors ? "tensor" : "stats", time.text()),
                     Titles(of_tensors), rows, pool, outcome);
  });
  return outcome;
}

}  // namespace opdiff::msprobe
