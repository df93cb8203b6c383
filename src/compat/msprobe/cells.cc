#include "compat/msprobe/cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "base/text.h"
#include "formats/text/json.h"
#include "formats/zip/deflate.h"
#include "match/mapping.h"

namespace opdiff::msprobe {
namespace {

std::string_view PythonClass(const Scalar& scalar) {
  constexpr std::string_view kClasses[] = {"<class 'NoneType'>", "<class 'bool'>", "<class 'int'>",  "<class 'float'>",
                                           "<class 'int'>",      "<class 'str'>",  "<class 'list'>", "<class 'dict'>"};
  return kClasses[static_cast<size_t>(scalar.type())];
}

std::string_view LastPart(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool NamesAPeer(std::string_view slot) { return IsOneOf(LastPart(slot), {"src", "dst", "group_src", "group_dst"}); }

void WriteNumber(double number, Edition edition, CellRows& rows) {
  if (std::isnan(number)) return rows.Plain("Nan");
  if (std::isfinite(number)) return rows.Number(number);
  if (edition == Edition::k26) return rows.Plain(number > 0 ? " inf" : " -inf");
  rows.Text(number > 0 ? "inf\t" : "-inf\t");
}

// Text that reads as a number counts as one; a bool does not.
std::optional<double> CellNumber(const Scalar& scalar) {
  if (scalar.type() == Scalar::Type::kBool) return std::nullopt;
  if (scalar.type() != Scalar::Type::kText) return scalar.Number();
  return ParseReal(scalar.text());
}

bool MentionsDevice(const Scalar& scalar) {
  const std::string text = Lowercase(scalar.text());
  return Contains(text, "npu") || Contains(text, "cpu") || Contains(text, "cuda");
}

double Rounded(double number, int decimals) {
  if (!(std::abs(number) < 1e16)) return number;
  char digits[48];
  const char* end = std::to_chars(digits, std::end(digits), number, std::chars_format::fixed, decimals).ptr;
  std::from_chars(digits, end, number);
  return number;
}

double Cosine(const Metrics& metrics) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  const bool target_zero = metrics.target_norm <= kEpsilon;
  const bool golden_zero = metrics.golden_norm <= kEpsilon;
  if (target_zero || golden_zero) return target_zero == golden_zero ? 1.0 : std::numeric_limits<double>::quiet_NaN();
  const double cosine = Rounded(metrics.cosine, 12);
  return cosine > 0.9999 ? Rounded(cosine, 6) : cosine;
}

}  // namespace

Side::Side(const Value* value) : value_(value) {
  if (value == nullptr) return;
  const std::string_view type = value->signature->type;
  dtype_ = type;
  if (value->IsNone()) {
    dtype_ = "None";
  } else if (value->IsTensor()) {
    dtype_ = value->signature->dtype_name;
    statistics_ = value->statistics;
  } else if (type == "torch.memory_format") {
    dtype_ = PythonClass({});
  } else if (type != "torch.Size" && type != "slice") {
    statistics_.fill(value->scalar);
    checksum_is_text_ = type == "torch.ProcessGroup" || NamesAPeer(value->slot);
    if (!checksum_is_text_ && type != "ellipsis") dtype_ = PythonClass(value->scalar);
  }
}

std::string_view Side::RequiresGrad() const {
  if (value_ == nullptr || !value_->requires_grad) return kAbsent;
  return *value_->requires_grad ? "True" : "False";
}

std::string Side::Checksum() const {
  if (value_ == nullptr || value_->IsNone()) return std::string(kAbsent);
  if (!value_->checksum.empty()) return std::string(value_->checksum);
  if (value_->IsTensor() || value_->signature->type == "torch.memory_format") return "00000000";
  std::string text = value_->scalar.ToString();
  if (checksum_is_text_) return text;
  return Format("{:08x}", Crc32(text));
}

bool Side::HasNonFiniteExtreme() const {
  return !std::isfinite(statistic(kMax).Number().value_or(0)) || !std::isfinite(statistic(kMin).Number().value_or(0));
}

std::string_view Side::Name(const Run& run, Edition edition, std::string& scratch) const {
  if (value_ == nullptr) return kAbsent;
  const std::string_view name = RowName(run, *value_, scratch);
  if (edition != Edition::k1 || !value_->file.empty()) return name;
  // 1.1 took a keyword's single value for a list of one.
  const Operator& op = run.OperatorOf(*value_);
  const bool is_argument =
      op.kind != OpKind::kSaved && op.phase != Phase::kParameterGradient && value_->role != Role::kParameter;
  return is_argument && !ParseCount(LastPart(scratch)) ? scratch += ".0" : scratch;
}

void Side::WriteShape(std::string& scratch, CellRows& rows) const {
  if (value_ == nullptr) return rows.Plain(kAbsent);
  if (value_->IsNone()) return rows.Plain("None");
  if (dtype_ == "slice") return rows.Text("(3,)");
  if (dtype_ == "torch.Size") return rows.Text(value_->scalar.text());
  scratch.clear();
  AppendShape(scratch, value_->shape());
  rows.Text(scratch);
}

void Side::WriteStatistics(Edition edition, CellRows& rows) const {
  for (const Scalar& scalar : statistics_) {
    if (value_ == nullptr) {
      rows.Plain(kAbsent);
    } else if (scalar.type() == Scalar::Type::kFloat) {
      WriteNumber(*scalar.Number(), edition, rows);
    } else if (scalar.HasText()) {
      rows.Text(scalar.text().size() == 3 && Lowercase(scalar.text()) == "nan" ? "Nan" : scalar.text());
    } else if (scalar.type() == Scalar::Type::kInteger) {
      rows.Integer(scalar.integer());
    } else {
      rows.Plain(scalar.IsNone() ? "None" : scalar.integer() != 0 ? "True" : "False");
    }
  }
}

StatisticDiff StatisticDiff::Of(const Scalar& target, const Scalar& golden) {
  const std::optional<double> t = CellNumber(target);
  const std::optional<double> g = CellNumber(golden);
  const StatisticDiff equal{"0", 0, g == 0.0 ? std::nullopt : std::optional(0.0), t.has_value()};
  if (target == golden && t.has_value() == g.has_value()) return equal;
  if (!t || !g) return {MentionsDevice(target) && MentionsDevice(golden) ? kAbsent : "Diff"};
  if (std::isnan(*t) || std::isnan(*g)) return {.word = "Nan", .numeric = true};
  if (*t == *g) return equal;
  if (std::isinf(*t) || std::isinf(*g)) return {.word = *t > *g ? "inf" : "-inf", .numeric = true};
  return {"", *t - *g, *g == 0 ? std::nullopt : std::optional(std::abs((*t - *g) / *g * 100)), true};
}

void StatisticDiff::WriteDiff(Edition edition, CellRows& rows) const {
  const bool older = edition != Edition::k26;
  if (older && !numeric) return rows.Plain(edition == Edition::k1 && word != kAbsent ? "None" : kAbsent);
  if (older && word.ends_with("inf")) return rows.Text(std::string(word) + '\t');
  if (word == "0") return rows.Integer(0);
  word.empty() ? rows.Number(diff) : rows.Plain(word);
}

void StatisticDiff::WriteRelativeError(Edition edition, std::string& scratch, CellRows& rows) const {
  const bool older = edition != Edition::k26;
  if (older && !numeric) return rows.Plain(edition == Edition::k1 && word != kAbsent ? " " : kAbsent);
  if (older && word.ends_with("inf")) return rows.Plain("inf%");
  if (word == "0") return older ? rows.Plain(percent ? "0.0%" : kAbsent) : rows.Integer(0);
  if (!word.empty()) return rows.Plain(word);
  if (!percent) return rows.Plain(older ? kAbsent : "inf");
  scratch.clear();
  AppendFloat(scratch, *percent);
  rows.Plain(scratch += '%');
}

MetricCells MetricCells::Of(const Metrics& metrics, const Value& target, const Value& golden) {
  MetricCells cells;
  if (metrics.elements == 0) return cells;
  if (metrics.nonfinite_mismatches > 0) {
    if (metrics.elements > 1) return {kAbsent};
    // A single element is its own maximum.
    const double t = target.statistics[kMax].Number().value_or(std::nan(""));
    const double g = golden.statistics[kMax].Number().value_or(std::nan(""));
    cells.numbers[kMaxAbsolute] = std::abs(t - g);
    cells.numbers[kMaxRelative] = std::abs((t - g) / g);
    return cells;
  }
  const auto share = [&](uint64_t count) {
    return Rounded(static_cast<double>(count) / static_cast<double>(metrics.elements), 12);
  };
  cells.numbers = {Cosine(metrics),
                   metrics.distance,
                   Rounded(metrics.max_absolute_error, 12),
                   Rounded(metrics.max_relative_error, 12),
                   share(metrics.within_thousandth),
                   share(metrics.within_five_thousandths)};
  return cells;
}

void MetricCells::Write(Edition edition, CellRows& rows) const {
  const bool oldest = edition == Edition::k1;
  for (size_t column = 0; column < kCount; ++column) {
    if (oldest && column == kDistance) continue;
    const std::optional<double>& number = numbers[column];
    number ? WriteNumber(*number, edition, rows) : rows.Plain(oldest && word == "unsupported" ? "None" : word);
  }
}

void Row::Add(Severity level, std::string_view message) {
  constexpr std::string_view kPrefixes[] = {"note: ", "warning: ", "error: "};
  if (!messages.empty()) messages += ", ";
  AppendJsonString(messages, std::string(kPrefixes[static_cast<size_t>(level)]).append(message));
  severity = std::max(severity, level);
}

void Row::AddGap(Severity level, std::string_view message) {
  Add(level, message);
  if (gap.empty()) gap = message;
}

void Row::AddLine(std::string_view line) { messages.append(messages.empty() ? "" : "\n").append(line); }

bool Row::RequiresGradDiffers() const {
  return pair->Paired() && pair->target->requires_grad && pair->golden->requires_grad &&
         pair->target->requires_grad != pair->golden->requires_grad;
}

bool Row::TruthDiffers() const {
  const auto differs = [&](size_t i) {
    return diffs[i].word == "Diff" && target.statistic(i).type() == Scalar::Type::kBool &&
           golden.statistic(i).type() == Scalar::Type::kBool;
  };
  return pair->HasTensor() && (differs(kMax) || differs(kMin));
}

void MakeRows(const MeasuredRuns& runs, const OpPair& op, std::vector<Row>& rows) {
  rows.clear();
  const bool has_outputs = op.Either().kind != OpKind::kSaved && op.Either().phase != Phase::kParameterGradient;
  for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
    Row& row = rows.emplace_back(Row{&pair, Side(pair.target), Side(pair.golden)});
    row.is_output = has_outputs && pair.Either().role == Role::kOutput;
    if (!pair.Paired()) continue;
    if (runs.measurements.basis <= Detail::kStatistics) {
      for (size_t i = 0; i < kStatisticCount; ++i) {
        row.diffs[i] = StatisticDiff::Of(row.target.statistic(i), row.golden.statistic(i));
      }
    } else if (pair.target->IsTensor() && pair.golden->IsTensor()) {
      const auto* metrics = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
      const bool both_have_files = !pair.target->file.empty() && !pair.golden->file.empty();
      if (both_have_files && pair.target->elements() > 0 && !SameSqueezed(pair.target->shape(), pair.golden->shape())) {
        row.metrics = {.word = "shape unmatched", .shapes_differ = true};
      } else if (metrics != nullptr) {
        row.metrics = MetricCells::Of(*metrics, *pair.target, *pair.golden);
      }
    }
  }
}

}  // namespace opdiff::msprobe
