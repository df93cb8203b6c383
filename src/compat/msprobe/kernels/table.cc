#include "compat/msprobe/kernels/table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "formats/sheets/xlsx.h"
#include "measure/measure.h"
#include "tensor/blocks.h"

namespace opdiff::msprobe {
namespace {

// A number keeps its sign, where a text would get a guard before it.
void WriteText(const std::string& text, CellRows& out) { ParseReal(text) ? out.Plain(text) : out.Text(text); }

void WriteRows(std::span<const KernelRow> rows, CellRows& out) {
  for (const KernelRow& row : rows) {
    for (const Cell& cell : row.cells) {
      if (const auto* text = std::get_if<std::string>(&cell)) WriteText(*text, out);
      if (const auto* number = std::get_if<double>(&cell)) out.Number(*number);
      if (const auto* integer = std::get_if<int64_t>(&cell)) out.Integer(*integer);
    }
    out.EndRow();
  }
}

void WriteWorkbook(const Path& path, const std::vector<std::string>& titles, std::span<const KernelRow> rows,
                   WorkerPool& pool) {
  std::vector<Column> columns;
  columns.reserve(titles.size());
  for (const std::string& title : titles) columns.push_back({title, title.ends_with("Name") ? size_t{60} : 0});
  XlsxFile file(path);
  for (size_t first = 0; first < rows.size(); first += kMaxSheetRows) {
    const auto part = rows.subspan(first, std::min<size_t>(kMaxSheetRows, rows.size() - first));
    const auto format = [&](size_t from, size_t end, CellRows& out) { WriteRows(part.subspan(from, end - from), out); };
    file.Write({Format("Sheet{}", first / kMaxSheetRows + 1), columns, part.size(), part.size(), format}, pool);
  }
  file.Commit();
}

void WriteCsv(const Path& path, const std::vector<std::string>& titles, std::span<const KernelRow> rows,
              WorkerPool& pool) {
  CsvFile file(path);
  CsvRows header;
  for (const std::string& title : titles) header.Text(title);
  header.EndRow();
  file.Write(header);
  file.WriteAll(rows.size(), pool,
                [&](size_t first, size_t end, CsvRows& out) { WriteRows(rows.subspan(first, end - first), out); });
  file.Commit();
}

Source SourceAt(const Path& path, const std::vector<std::shared_ptr<const Reader>>& readers, std::string_view remedy) {
  if (!IsFolder(path) && !IsFile(path)) Fail("{}: no such file or folder; check the path", path.native());
  for (const auto& reader : readers) {
    if (std::optional<Source> source = reader->Recognise(path)) return std::move(*source);
  }
  Fail("{}: {}", path.native(), remedy);
}

std::string RangesText(const Ranges& ranges) {
  std::string text;
  for (const auto& [first, last] : ranges)
    text += Format("{}{}{}", text.empty() ? "" : ",", first, last > first ? Format("-{}", last) : "");
  return text;
}

}  // namespace

msaccucmp::Outcome CompareKernels(const KernelFlags& flags, WorkerPool& pool, Progress* progress) {
  if (flags.mode == KernelFlags::Mode::kTorchAir) return CompareTorchAir(flags, pool, progress);
  return (flags.mode == KernelFlags::Mode::kAtb ? CompareAtb : CompareStaticGraph)(flags, pool, progress);
}

std::string NumberText(double number) {
  std::string text;
  AppendFloat(text, number);
  return text;
}

void WriteKernelTable(const Path& path, const std::vector<std::string>& titles, const std::vector<KernelRow>& rows,
                      WorkerPool& pool, msaccucmp::Outcome& outcome) {
  path.extension() == ".xlsx" ? WriteWorkbook(path, titles, rows, pool) : WriteCsv(path, titles, rows, pool);
  const auto count = [&](bool KernelRow::*flag) { return static_cast<uint64_t>(std::ranges::count(rows, true, flag)); };
  outcome.tables.push_back({path, rows.size(), count(&KernelRow::compared), count(&KernelRow::low)});
  const auto failed = [](const KernelRow& row) { return !row.failure.empty(); };
  const auto first = std::ranges::find_if(rows, failed);
  if (first == rows.end()) return;
  const auto more = static_cast<uint64_t>(std::ranges::count_if(rows, failed) - 1);
  outcome.warnings.push_back(first->failure + (more > 0 ? Format(" (and {} like it)", Counted(more, "more row")) : ""));
}

std::array<double, kStatisticCount> StatisticsOf(const Tensor& tensor) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  double most = -kInfinity;
  double least = kInfinity;
  double sum = 0;
  double squares = 0;
  ForEachBlock<double>(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    for (const double number : numbers) {
      most = std::max(most, number);
      least = std::min(least, number);
      sum += number;
      squares += number * number;
    }
  });
  if (std::isnan(squares) || tensor.elements() == 0) return {NAN, NAN, NAN, NAN};
  return {most, least, sum / static_cast<double>(tensor.elements()), std::sqrt(squares)};
}

double InPrecisionOf(DType dtype, double number) {
  if (!std::isnormal(number)) return number;
  const int bits = Info(IsExact(dtype) ? DType::kFloat32 : dtype).precision_bits;
  const int shift = bits - 1 - std::ilogb(number);
  return std::ldexp(std::nearbyint(std::ldexp(number, shift)), -shift);
}

std::vector<TensorPair> PairByKey(const kernels::KernelListing& target, const kernels::KernelListing& golden,
                                  const std::function<std::string(const kernels::KernelTensor&)>& key) {
  std::unordered_map<std::string, std::vector<size_t>> waiting;  // The next one is last.
  for (size_t index = golden.tensors.size(); index-- > 0;) waiting[key(golden.tensors[index])].push_back(index);
  std::vector<bool> taken(golden.tensors.size());
  std::vector<TensorPair> pairs;
  for (const kernels::KernelTensor& tensor : target.tensors) {
    std::vector<size_t>& partners = waiting[key(tensor)];
    pairs.push_back({&tensor, partners.empty() ? nullptr : &golden.tensors[partners.back()]});
    if (partners.empty()) continue;
    taken[partners.back()] = true;
    partners.pop_back();
  }
  for (size_t index = 0; index < taken.size(); ++index) {
    if (!taken[index]) pairs.push_back({nullptr, &golden.tensors[index]});
  }
  return pairs;
}

PairOfFiles MeasureFiles(const TensorPair& pair, bool may_be_raw, WorkerPool& pool) {
  PairOfFiles measured;
  std::array<TensorPtr, 2> tensors;
  try {
    for (size_t side = 0; side < 2; ++side) {
      if (pair[side] == nullptr) continue;
      const kernels::KernelTensor& listed = *pair[side];
      if (!listed.problem.empty()) throw Error(listed.problem);
      if (listed.file.empty()) Fail("{}/{}: has only statistics; dump it with its tensor", listed.op, listed.Place());
      tensors[side] = kernels::OpenKernelTensor(listed.file, listed.dtype, listed.shape, may_be_raw);
      measured.dtypes[side] = tensors[side]->dtype();
      measured.statistics[side] = StatisticsOf(*tensors[side]);
    }
    if (!tensors[0] || !tensors[1] || tensors[0]->shape() != tensors[1]->shape()) return measured;
    measured.metrics = Measure(*tensors[0], *tensors[1], {}, pool);
    if (measured.metrics->nonfinite_mismatches == 0)
      measured.numbers = MetricCells::Of(*measured.metrics, {}, {}).numbers;
  } catch (const Error& error) {
    measured.failure = error.what();
  }
  return measured;
}

Plan PlanKernelTables(const KernelFlags& flags,
                      const std::array<std::vector<std::shared_ptr<const Reader>>, 2>& readers, std::string_view remedy,
                      msaccucmp::Outcome& outcome) {
  CheckOutputFolder(flags.output);
  Source target = SourceAt(flags.target, readers[0], remedy);
  Plan plan = MakePlan(std::move(target), SourceAt(flags.golden, readers[1], remedy), {flags.steps, flags.ranks});
  outcome.warnings = plan.warnings;
  outcome.failures = plan.gaps;
  outcome.main_command = {flags.target, flags.golden};
  for (const auto& [flag, ranges] : {std::pair("--ranks", &flags.ranks), std::pair("--steps", &flags.steps)}) {
    if (!ranges->empty()) outcome.main_command.insert(outcome.main_command.end(), {flag, RangesText(*ranges)});
  }
  return plan;
}

void ForEachPair(const Plan& plan, Progress* progress, msaccucmp::Outcome& outcome,
                 const std::function<void(const PlacePair&)>& compare) {
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  for (const PlacePair& places : plan.pairs) {
    try {
      compare(places);
    } catch (const Error& error) {
      AddMessages({error.what()}, outcome.failures);
    }
    if (progress != nullptr) ++progress->runs_done;
  }
}

void AddMessagesOf(const kernels::KernelListing& listing, msaccucmp::Outcome& outcome) {
  AddMessages(listing.warnings, outcome.warnings);
  AddMessages(listing.gaps, outcome.failures);
}

}  // namespace opdiff::msprobe
