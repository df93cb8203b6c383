#include "report/tensor_table.h"

#include <cmath>
#include <map>

#include "compare/judged_runs.h"
#include "report/evidence_lines.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr std::string_view kHeader =
    "step,rank,op,tensor,golden_tensor,paired_by,state,error,expected_error,own_error,cosine,max_abs_error,nonfinite_"
    "mismatches,"
    "dtype,golden_dtype,shape,golden_shape,max,min,mean,norm,golden_max,golden_min,golden_mean,golden_norm,note,sample,"
    "layout";

struct Piece {
  CsvRows csv;
  std::vector<StateCell> open;
};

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
              std::string& scratch, Piece& piece) {
  CsvRows& out = piece.csv;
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
  const std::string_view state = Name(assessment.state);
  out.Plain(state);
  if (std::ranges::binary_search(diagnosis.open, index))
    piece.open.push_back(
        {static_cast<uint32_t>(index), out.bytes().size() - state.size(), static_cast<uint32_t>(state.size())});
  WriteMeasures(DifferenceOf(runs.pairing, runs.measurements, index), assessment, diagnosis.evidence.ReplayOf(index),
                out);
  WriteDescriptions(pair, scratch, out);
  out.Text(assessment.state == State::kNotCompared ? SkipReason(runs, index) : Why(assessment.reason));
  out.Text(runs.id.inputs);
  out.Text(LayoutOf(runs, pair));
  out.EndRow();
}

}  // namespace

TensorTable::TensorTable(Path path) : file_(std::move(path)) {
  CsvRows header;
  header.Plain(kHeader);
  header.EndRow();
  file_.Write(header);
}

void TensorTable::Add(const CsvRows& rows) {
  file_.Write(rows);
  size_bytes_ += rows.bytes().size();
}

void TensorTable::EndRun(const RunId& run, std::vector<StateCell> open) {
  for (StateCell& cell : open) cell.offset_bytes += run_start_bytes_;
  if (!open.empty()) open_[{run.step, run.rank}] = std::move(open);
  run_start_bytes_ = size_bytes_;
}

OutputFile& TensorTable::Finish(const std::vector<Revision>& revisions) {
  OutputFile& file = file_.Finish();
  std::map<uint64_t, std::pair<uint32_t, State>> changes;  // By offset: the cell's size, and its new state.
  for (const Revision& revision : revisions) {
    const std::vector<StateCell>& open = open_[{revision.run.step, revision.run.rank}];
    const auto cell = std::ranges::lower_bound(open, revision.pair, {}, &StateCell::pair);
    if (cell != open.end() && cell->pair == revision.pair)
      changes[cell->offset_bytes] = {cell->size_bytes, revision.state};
  }
  // It takes a copy of the file, which only a fault on one of several ranks asks for.
  if (changes.empty()) return file;
  file.Rewrite([&](const ByteSource& written, OutputFile& copy) {
    constexpr uint64_t kPieceBytes = 1 << 20;
    const uint64_t header_bytes = written.size_bytes() - size_bytes_;
    uint64_t at = 0;
    const auto copy_up_to = [&](uint64_t end) {
      for (; at < end; at = std::min(end, at + kPieceBytes))
        copy.Write(written.ReadString(at, std::min(kPieceBytes, end - at)));
    };
    for (const auto& [offset_bytes, change] : changes) {
      copy_up_to(header_bytes + offset_bytes);
      copy.Write(Name(change.second));
      at += change.first;
    }
    copy_up_to(written.size_bytes());
  });
  return file;
}

std::vector<StateCell> MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                                     const std::function<void(const CsvRows&)>& write) {
  const auto make = [&](size_t first, size_t end, Piece& piece) {
    piece.csv.Clear();
    piece.open.clear();
    std::string scratch;
    for (const OpPair& op : std::span(runs.pairing.ops).subspan(first, end - first)) {
      for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
        if (pair.HasTensor() && !IsEdgeOnly(pair)) WriteRow(runs, op, pair, diagnosis, scratch, piece);
      }
    }
  };
  std::vector<StateCell> open;
  uint64_t written_bytes = 0;
  WriteInPieces<Piece>(runs.pairing.ops.size(), pool, make, [&](const Piece& piece) {
    for (const StateCell& cell : piece.open)
      open.push_back({cell.pair, written_bytes + cell.offset_bytes, cell.size_bytes});
    written_bytes += piece.csv.bytes().size();
    write(piece.csv);
  });
  return open;
}

}  // namespace opdiff
