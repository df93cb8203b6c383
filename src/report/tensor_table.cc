#include "report/tensor_table.h"

#include <cmath>
#include <map>

#include "compare/tally.h"
#include "report/evidence_lines.h"
#include "report/words.h"
#include "run/sharding.h"

namespace opdiff {
namespace {

constexpr std::string_view kHeader =
    "step,rank,op,tensor,golden_tensor,paired_by,state,error,expected_error,own_error,cosine,max_abs_error,nonfinite_"
    "mismatches,"
    "dtype,golden_dtype,shape,golden_shape,max,min,mean,norm,golden_max,golden_min,golden_mean,golden_norm,note,sample,"
    "layout";
constexpr size_t kTensorColumn = 3;
constexpr size_t kStateColumn = 6;

void NumberOrBlank(double number, CsvRows& out) { std::isnan(number) ? out.Plain("") : out.Number(number); }

void WriteMeasures(const Difference& difference, const Assessment& assessment, const Replay* replay, CsvRows& out) {
  NumberOrBlank(difference.HasError() ? difference.error : kUnknown, out);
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
    out.Text(value == nullptr ? "" : value->DTypeName());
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
              std::string& scratch, CsvRows& out) {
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
  out.Plain(pair.Paired() ? Name(op.reason) : "");
  out.Plain(Name(assessment.state));
  WriteMeasures(DifferenceOf(runs.pairing, runs.measurements, index), assessment, diagnosis.evidence.ReplayOf(index),
                out);
  WriteDescriptions(pair, scratch, out);
  out.Text(assessment.state == State::kNotCompared ? SkipReason(runs, index) : Why(assessment.reason));
  out.Text(runs.id.inputs);
  scratch = pair.target != nullptr ? PlacementText(runs.target, *pair.target) : "";
  if (scratch.empty() && pair.golden != nullptr) scratch = PlacementText(runs.golden, *pair.golden);
  out.Text(scratch);
  out.EndRow();
}

// By the cell of the tensor.
using NewStates = std::map<std::string, State, std::less<>>;

// The first cell, with its quotes, but without the comma or the end of line that follows.
std::string_view FirstCell(std::string_view rows) {
  size_t end = 0;
  for (bool quoted = false; end < rows.size() && (quoted || (rows[end] != ',' && rows[end] != '\n')); ++end)
    quoted = quoted != (rows[end] == '"');
  return rows.substr(0, end);
}

std::string Revised(std::string_view rows, const NewStates& states) {
  std::string revised;
  auto found = states.end();
  for (size_t column = 0; !rows.empty();) {
    const std::string_view cell = FirstCell(rows);
    const std::string_view separator = rows.substr(cell.size(), 1);
    if (column == kTensorColumn) found = states.find(cell);
    revised += column == kStateColumn && found != states.end() ? Name(found->second) : cell;
    revised += separator;
    column = separator == "," ? column + 1 : 0;
    rows.remove_prefix(cell.size() + separator.size());
  }
  return revised;
}

}  // namespace

TensorTable::TensorTable(Path path) : file_(std::move(path)) {
  CsvRows header;
  header.Plain(kHeader);
  header.EndRow();
  file_.Write(header);
}

void TensorTable::Add(const TableRows& rows) {
  file_.Write(rows.csv);
  pieces_.push_back({rows.run.step, rows.run.rank, size_bytes_, rows.csv.bytes().size()});
  size_bytes_ += rows.csv.bytes().size();
}

OutputFile& TensorTable::Finish(const std::vector<Revision>& revisions) {
  OutputFile& file = file_.Finish();
  // It takes a copy of the file, which only a fault on one of several ranks asks for.
  if (!revisions.empty())
    file.Rewrite([&](const ByteSource& written, OutputFile& copy) { Revise(revisions, written, copy); });
  return file;
}

void TensorTable::Revise(const std::vector<Revision>& revisions, const ByteSource& written, OutputFile& copy) const {
  std::map<std::pair<std::optional<int64_t>, std::optional<int64_t>>, NewStates> by_run;
  for (const Revision& revision : revisions)
    by_run[{revision.run.step, revision.run.rank}][CsvRows::Encode(revision.tensor)] = revision.state;
  const uint64_t header_bytes = written.size_bytes() - size_bytes_;
  copy.Write(written.ReadString(0, header_bytes));
  for (const Piece& piece : pieces_) {
    const std::string rows = written.ReadString(header_bytes + piece.offset_bytes, piece.size_bytes);
    const auto states = by_run.find({piece.step, piece.rank});
    states == by_run.end() ? copy.Write(rows) : copy.Write(Revised(rows, states->second));
  }
}

void MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                   const std::function<void(const TableRows&)>& write) {
  const auto make = [&](size_t first, size_t end, TableRows& rows) {
    rows.run = runs.id;
    rows.csv.Clear();
    std::string scratch;
    for (const OpPair& op : std::span(runs.pairing.ops).subspan(first, end - first)) {
      for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
        if (pair.HasTensor() && !IsEdgeOnly(pair)) WriteRow(runs, op, pair, diagnosis, scratch, rows.csv);
      }
    }
  };
  WriteInPieces<TableRows>(runs.pairing.ops.size(), pool, make, write);
}

}  // namespace opdiff
