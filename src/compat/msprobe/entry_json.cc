#include "compat/msprobe/entry_json.h"

#include <cmath>

#include "base/output_file.h"
#include "base/text.h"
#include "compat/msprobe/cells.h"
#include "formats/sheets/csv.h"
#include "formats/text/json.h"
#include "match/mapping.h"

namespace opdiff::msprobe {
namespace {

using Titles = std::initializer_list<std::string_view>;

constexpr std::string_view kOwnStatistics[] = {"NPU max", "NPU min", "NPU mean", "NPU l2norm"};

constexpr size_t kCellIndent = 16;

// Writes rows as JSON objects. Keys and indents are most of the file, so they are laid out once and not by RapidJSON.
class JsonRows final : public CellRows {
 public:
  JsonRows(const std::vector<std::string>& keys, std::string& out) : keys_(keys), out_(out) {}

  static std::vector<std::string> Keys(const std::vector<std::string_view>& titles) {
    std::vector<std::string> keys;
    for (const std::string_view title : titles) {
      keys.push_back((keys.empty() ? "{\n" : ",\n") + std::string(kCellIndent, ' '));
      keys.back().append("\"").append(title).append("\": ");
    }
    keys.push_back('\n' + std::string(kCellIndent - 4, ' ') + '}');
    return keys;
  }

  std::string& Cell() { return out_ += keys_[column_++]; }
  void Text(std::string_view text) override { AppendJsonString(Cell(), text); }
  void Plain(std::string_view text) override { ((Cell() += '"') += text) += '"'; }
  void Number(double value) override {
    if (std::isnan(value)) return Plain("Nan");
    if (std::isfinite(value)) return AppendFloat(Cell(), value);
    Cell() += value > 0 ? "Infinity" : "-Infinity";
  }
  void Integer(int64_t value) override { AppendInteger(Cell(), value); }
  void EndRow() override {
    Cell();
    column_ = 0;
  }

  void NumberAsText(double value, std::string_view unit) {
    AppendFloat(Cell() += '"', value);
    (out_ += unit) += '"';
  }

 private:
  const std::vector<std::string>& keys_;
  std::string& out_;
  size_t column_ = 0;
};

void WriteStatistics(const Value* value, const Side& side, JsonRows& out) {
  for (size_t i = 0; i < kStatisticCount; ++i) {
    const Scalar& scalar = side.statistic(i);
    if (value == nullptr) {
      out.Plain(kAbsent);
    } else if (scalar.type() == Scalar::Type::kFloat) {
      out.Number(scalar.Number().value_or(0));
    } else if (scalar.type() == Scalar::Type::kBool && !value->IsTensor()) {
      out.Cell() += scalar == Scalar::Bool(true) ? "true" : "false";
    } else if (scalar.type() == Scalar::Type::kInteger && (value->IsTensor() || side.dtype().starts_with('<'))) {
      scalar.AppendTo(out.Cell());
    } else {
      out.Text(scalar.ToString());
    }
  }
}

void WriteTransfer(const Run& run, const Value* value, Scalar Transfer::*part, JsonRows& out) {
  const auto found = value == nullptr || run.transfers.empty() ? run.transfers.end() : run.transfers.find(value->id);
  if (found == run.transfers.end()) return out.Plain("None");
  const Scalar& scalar = found->second.*part;
  scalar.type() == Scalar::Type::kInteger ? scalar.AppendTo(out.Cell()) : out.Text(scalar.ToString());
}

std::string StackJson(const CallSite& site) {
  std::string list = "[";
  for (const Frame& frame : site) {
    list.append(list.size() > 1 ? ",\n" : "\n").append(kCellIndent + 4, ' ');
    AppendJsonString(list, frame.text);
  }
  return site.empty() ? "[]" : list.append(1, '\n').append(kCellIndent, ' ') + ']';
}

std::string_view StateOf(const Operator& op, const Value& value) {
  constexpr std::string_view kStates[] = {"input", "parameters", "output"};
  if (op.kind == OpKind::kSaved) return "debug";
  return op.phase == Phase::kParameterGradient ? "parameters_grad" : kStates[static_cast<size_t>(value.role)];
}

bool Decides(const Operator& op, const Value& value) {
  if (op.phase == Phase::kParameterGradient) return true;
  if (value.role != Role::kOutput) return false;
  // These two are the seed and offset of its dropout.
  return !((value.slot == "4" || value.slot == "5") && op.type == "npu_fusion_attention");
}

struct EntryRow {
  EntryRow(const ValuePair& values, bool by_checksum) : pair(values), target(pair.target), golden(pair.golden) {
    if (!pair.Paired()) {
      differs = !pair.Either().IsNone();
      return;
    }
    const bool tensors = pair.target->IsTensor() && pair.golden->IsTensor();
    const auto lacks = [&](const Value& value) {
      return by_checksum ? value.checksum.empty() : !value.HasStatistics();
    };
    unknown = tensors && pair.target->elements() > 0 && (lacks(*pair.target) || lacks(*pair.golden));
    if (by_checksum) {
      differs = !unknown && target.Checksum() != golden.Checksum();
    } else {
      for (size_t i = 0; i < kStatisticCount; ++i) {
        const StatisticDiff& diff = diffs[i] = StatisticDiff::Of(target.statistic(i), golden.statistic(i));
        // A statistic that one side did not record is no difference.
        const bool recorded = !target.statistic(i).IsNone() && !golden.statistic(i).IsNone();
        const bool other_truth = diff.word == "Diff" && (tensors || target.statistic(i).type() == Scalar::Type::kBool);
        differs =
            differs || (recorded && (diff.percent > 50 || diff.IsInfinite() || diff.word == "Nan" || other_truth));
      }
    }
    differs = differs || pair.target->elements() != pair.golden->elements() ||
              pair.target->IsTensor() != pair.golden->IsTensor();
  }

  const ValuePair& pair;
  Side target;
  Side golden;
  std::array<StatisticDiff, kStatisticCount> diffs;
  bool differs = false;
  bool unknown = false;  // Two tensors, with nothing to compare them by.
};

class EntryFormat {
 public:
  explicit EntryFormat(const MeasuredRuns& runs)
      : runs_(runs), by_checksum_(runs.measurements.basis == Detail::kChecksums) {
    std::vector<std::string_view> titles = {"NPU Name",          "Bench Name",         "NPU Dtype",
                                            "Bench Dtype",       "NPU Tensor Shape",   "Bench Tensor Shape",
                                            "NPU Requires_grad", "Bench Requires_grad"};
    const auto add = [&](Titles more) { titles.insert(titles.end(), more); };
    if (by_checksum_) {
      add({"NPU MD5", "BENCH MD5"});
    } else {
      add({"Max diff", "Min diff", "Mean diff", "L2norm diff"});
      add({"MaxRelativeErr", "MinRelativeErr", "MeanRelativeErr", "NormRelativeErr"});
      titles.insert(titles.end(), std::begin(kOwnStatistics), std::end(kOwnStatistics));
      add({"Bench max", "Bench min", "Bench mean", "Bench l2norm"});
    }
    add({"Requires_grad Consistent", "Result", "Err_message"});
    if (runs.target.has_call_sites) add({"NPU_Stack_Info"});
    add({"state", "api_origin_name", "NPU P2POp op", "Bench P2POp op", "NPU P2POp peer", "Bench P2POp peer"});
    keys_ = JsonRows::Keys(titles);
    for (const CallSite& site : runs.target.call_sites) stacks_.push_back(StackJson(site));
  }

  // Returns whether the entry differs. `rows` is scratch space.
  bool Write(const OpPair& op, std::vector<EntryRow>& rows, EntryVerdicts& counts, std::string& out) const {
    rows.clear();
    bool differs = false;
    bool paired = op.Paired();
    bool unknown = op.target->damaged || (op.Paired() && op.golden->damaged);
    for (const ValuePair& pair : runs_.pairing.ValuesOf(op)) {
      const EntryRow& row = rows.emplace_back(pair, by_checksum_);
      counts.paired += pair.Paired() ? 1 : 0;
      paired = paired || pair.Paired();
      if (!Decides(*op.target, pair.Either())) continue;
      differs = differs || row.differs;
      unknown = unknown || row.unknown;
      if (pair.Either().IsTensor()) ++(pair.Paired() && !row.unknown ? counts.compared : counts.not_compared);
    }
    const bool undecided = !differs && (unknown || !paired);
    counts.undecided += undecided ? 1 : 0;
    const char* same = undecided ? "null" : (differs ? "false" : "true");
    out += op.target == runs_.target.ops.data() ? "{\n    " : ",\n    ";
    AppendJsonString(out, op.target->name);
    out.append(": {\n        \"is_same\": ").append(same).append(",\n        \"op_items\": [");
    JsonRows cells(keys_, out);
    std::string scratch;
    for (const EntryRow& row : rows) {
      out += &row == rows.data() ? "\n            " : ",\n            ";
      WriteValues(row, scratch, cells);
      WriteResult(row, cells);
      WriteContext(*op.target, row.pair, &row == rows.data() ? op.target->call_site : kNoIndex, cells);
    }
    out += rows.empty() ? "]\n    }" : "\n        ]\n    }";
    return differs;
  }

 private:
  void WriteValues(const EntryRow& row, std::string& scratch, JsonRows& out) const {
    out.Text(row.pair.target != nullptr ? RowName(runs_.target, *row.pair.target, scratch) : kAbsent);
    out.Text(row.pair.golden != nullptr ? RowName(runs_.golden, *row.pair.golden, scratch) : kAbsent);
    for (const Side* side : {&row.target, &row.golden}) out.Text(side->dtype());
    for (const Side* side : {&row.target, &row.golden}) side->WriteShape(scratch, out);
    for (const Side* side : {&row.target, &row.golden}) out.Plain(side->RequiresGrad());
    if (by_checksum_) {
      for (const Side* side : {&row.target, &row.golden}) out.Text(side->Checksum());
      return;
    }
    for (const StatisticDiff& diff : row.diffs)
      diff.word.empty() ? out.NumberAsText(diff.diff, "") : out.Plain(diff.word);
    for (const StatisticDiff& diff : row.diffs) {
      diff.word.empty() && diff.percent ? out.NumberAsText(*diff.percent, "%")
                                        : out.Plain(diff.word.empty() ? "inf" : diff.word);
    }
    WriteStatistics(row.pair.target, row.target, out);
    WriteStatistics(row.pair.golden, row.golden, out);
  }

  void WriteResult(const EntryRow& row, JsonRows& out) const {
    const bool consistent = row.target.RequiresGrad() == row.golden.RequiresGrad();
    out.Cell() += consistent ? "true" : "false";
    if (!row.pair.Paired()) {
      out.Plain(kAbsent);
      out.Plain(row.pair.target != nullptr ? "No bench data matched." : "No NPU data matched.");
    } else if (row.unknown) {
      out.Plain(kAbsent);
      out.Plain(by_checksum_ ? "Not compared: the tensor has no checksum."
                             : "Not compared: the tensor has no statistics.");
    } else if (by_checksum_) {
      out.Plain(row.differs ? "Different" : "pass");
      out.Cell() += "NaN";
    } else {
      const bool both_say = row.pair.target->requires_grad && row.pair.golden->requires_grad;
      out.Plain("");
      out.Plain(both_say && !consistent ? "Requires_grad inconsistent. " : "");
    }
  }

  void WriteContext(const Operator& op, const ValuePair& pair, uint32_t call_site, JsonRows& out) const {
    if (runs_.target.has_call_sites)
      out.Cell() += call_site == kNoIndex ? std::string_view("\"N/A\"") : stacks_[call_site];
    out.Plain(StateOf(op, pair.Either()));
    out.Text(op.name);
    for (Scalar Transfer::*part : {&Transfer::operation, &Transfer::peer}) {
      WriteTransfer(runs_.target, pair.target, part, out);
      WriteTransfer(runs_.golden, pair.golden, part, out);
    }
    out.EndRow();
  }

  const MeasuredRuns& runs_;
  bool by_checksum_;
  std::vector<std::string> keys_;
  std::vector<std::string> stacks_;
};

struct Piece {
  std::string text;
  EntryVerdicts counts;
};

}  // namespace

EntryVerdicts WriteEntries(const MeasuredRuns& runs, const Path& path, WorkerPool& pool) {
  const EntryFormat format(runs);
  const size_t count = runs.target.ops.size();
  EntryVerdicts verdicts{.differs = std::vector<uint8_t>(count), .golden_only = runs.pairing.ops.size() - count};
  OutputFile file(path);
  const auto make = [&](size_t first, size_t end, Piece& piece) {
    piece.text.clear();
    piece.counts = {};
    std::vector<EntryRow> rows;
    for (size_t index = first; index < end; ++index) {
      verdicts.differs[index] = format.Write(runs.pairing.ops[index], rows, piece.counts, piece.text) ? 1 : 0;
    }
  };
  WriteInPieces<Piece>(count, pool, make, [&](const Piece& piece) {
    file.Write(piece.text);
    verdicts.undecided += piece.counts.undecided;
    verdicts.paired += piece.counts.paired;
    verdicts.compared += piece.counts.compared;
    verdicts.not_compared += piece.counts.not_compared;
  });
  file.Write("\n}\n");
  file.Commit();
  return verdicts;
}

Json DescribeEntry(const MeasuredRuns& runs, const Operator& op) {
  const bool by_checksum = runs.measurements.basis == Detail::kChecksums;
  std::vector<std::string_view> titles(std::begin(kOwnStatistics), std::end(kOwnStatistics));
  if (by_checksum) titles = {"NPU MD5"};
  titles.emplace_back("NPU P2POp peer");
  const std::vector<std::string> keys = JsonRows::Keys(titles);
  Json inputs = Json::Object({});
  Json outputs = Json::Object({});
  std::string scratch;
  for (const Value& value : op.values) {
    if (value.role != Role::kInput && value.role != Role::kOutput) continue;
    std::string row;
    JsonRows cells(keys, row);
    const Side side(&value);
    by_checksum ? cells.Text(side.Checksum()) : WriteStatistics(&value, side, cells);
    WriteTransfer(runs.target, &value, &Transfer::peer, cells);
    cells.EndRow();
    (value.role == Role::kInput ? inputs : outputs).Add(RowName(runs.target, value, scratch), Json::Raw(row));
  }
  const Json stack = op.call_site == kNoIndex ? Json() : Json::Raw(StackJson(runs.target.call_sites[op.call_site]));
  return Json::Object({{"op_name", op.name},
                       {"data_info", Json::Object({{"input", inputs}, {"output", outputs}})},
                       {"stack_info", stack}});
}

}  // namespace opdiff::msprobe
