#include "report/tensor_table.h"

#include <cmath>

#include "compare/tally.h"
#include "report/evidence_lines.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr std::string_view kHeader =
    "step,rank,op,tensor,golden_tensor,paired_by,state,error,expected_error,own_error,cosine,max_abs_error,nonfinite_"
    "mismatches,"
    "dtype,golden_dtype,shape,golden_shape,max,min,mean,norm,golden_max,golden_min,golden_mean,golden_norm,note,sample";

void NumberOrBlank(double number, CsvRows& out) { std::isnan(number) ? out.Plain("") : out.Number(number); }

void WriteMeasures(const Difference& difference, const Assessment& assessment, const Replay* replay, CsvRows& out) {
  using Kind = Difference::Kind;
  const bool has_error =
      difference.kind == Kind::kIdentical || difference.kind == Kind::kNumeric || difference.kind == Kind::kNonFinite;
  NumberOrBlank(has_error ? difference.error : kUnknown, out);
  NumberOrBlank(assessment.expected_error, out);
  NumberOrBlank(replay != nullptr ? replay->error : kUnknown, out);
  const Metrics* metrics = difference.metrics;
  NumberOrBlank(metrics != nullptr ? metrics->cosine : kUnknown, out);
  NumberOrBlank(metrics != nullptr ? metrics->max_absolute_error : kUnknown, out);
  metrics != nullptr ? out.Integer(static_cast<int64_t>(metrics->nonfinite_mismatches)) : out.Plain("");
}

void WriteDescriptions(const ValuePair& pair, std::string& scratch, CsvRows& out) {
  const auto sides = {pair.target, pair.golden};
  for (const Value* value : sides) {
    out.Text(value == nullptr ? "" : value->dtype() ? Name(*value->dtype()) : value->signature->dtype_name);
  }
  for (const Value* value : sides) {
    scratch.clear();
    if (value != nullptr && value->IsTensor()) AppendShape(scratch, value->shape());
    out.Text(scratch);
  }
  for (const Value* value : sides) {
    for (size_t i = 0; i < kStatisticCount; ++i) {
      const std::optional<double> number = value == nullptr ? std::nullopt : value->statistics[i].Number();
      number ? out.Number(*number) : out.Plain("");
    }
  }
}

void WriteRow(const MeasuredRuns& runs, const OpPair& op, const ValuePair& pair, const Diagnosis& diagnosis,
              std::string& scratch, TableRows& rows) {
  CsvRows& out = rows.csv;
  const size_t index = runs.pairing.IndexOf(pair);
  const Assessment& assessment = diagnosis.values[index];
  for (const std::optional<int64_t>& number : {runs.id.step, runs.id.rank})
    number ? out.Integer(*number) : out.Plain("");
  out.Text(op.Either().name);
  for (const auto& [run, value] : {std::pair(&runs.target, pair.target), std::pair(&runs.golden, pair.golden)}) {
    scratch.clear();
    if (value != nullptr) run->AppendName(scratch, *value);
    out.Text(scratch);
  }
  out.Plain(pair.Whole() ? Name(op.reason) : "");
  std::string& state = out.Cell();
  if (assessment.state == State::kFaulty) rows.faulty.push_back({static_cast<uint32_t>(index), state.size()});
  state += Name(assessment.state);
  WriteMeasures(DifferenceOf(runs.pairing, runs.measurements, index), assessment, diagnosis.evidence.ReplayOf(index),
                out);
  WriteDescriptions(pair, scratch, out);
  out.Text(assessment.state == State::kNotCompared ? SkipReason(runs, index) : Why(assessment.reason));
  out.Text(runs.id.inputs);
  out.EndRow();
}

}  // namespace

CsvFile& TensorTable::Open() {
  if (!file_) {
    CsvRows header;
    header.Plain(kHeader);
    header.EndRow();
    file_.emplace(path_).Write(header);
  }
  return *file_;
}

void TensorTable::Add(const TableRows& rows) { Open().Write(rows.csv); }

void TensorTable::Commit(const Result&) { Open().Commit(); }

void MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                   const std::function<void(const TableRows&)>& write) {
  const auto make = [&](size_t first, size_t end, TableRows& rows) {
    rows.run = runs.id;
    rows.csv.Clear();
    rows.faulty.clear();
    std::string scratch;
    for (const OpPair& op : std::span(runs.pairing.ops).subspan(first, end - first)) {
      for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
        if (pair.HasTensor() && !IsEdgeOnly(pair)) WriteRow(runs, op, pair, diagnosis, scratch, rows);
      }
    }
  };
  WriteInPieces<TableRows>(runs.pairing.ops.size(), pool, make, write);
}

}  // namespace opdiff
