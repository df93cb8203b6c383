#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/outputs.h"
#include "formats/tensors/npy.h"
#include "tensor/decode.h"
#include "tensor/tensor.h"
#include "tensor/views.h"

namespace opdiff::msaccucmp {
namespace {

// Two tensors of one shape.
struct ElementPair {
  TensorPtr target;
  TensorPtr golden;
  std::string axes;  // The title of the coordinates: "N C H W".
};

// An error that is not finite counts as 0.
struct ErrorRanges {
  double min_absolute = 0;
  double max_absolute = 0;
  double min_relative = 0;
  double max_relative = 0;
  uint64_t nonfinite = 0;  // So many absolute errors are not finite.
};

constexpr size_t kBlockElements = 1 << 16;

struct Element {
  uint64_t index = 0;
  double target = 0;
  double golden = 0;
  double absolute = 0;
  double relative = 0;
};

double Ranked(double error) { return std::isfinite(error) ? error : 0; }

// Long double holds every integer exactly. Of a complex number, only the real part counts.
std::vector<long double> ReadReals(const Tensor& tensor, uint64_t first, size_t count) {
  std::vector<long double> numbers = ReadNumbers<long double>(tensor, first, count);
  for (size_t i = 0; IsComplex(tensor.dtype()) && i < count; ++i) numbers[i] = numbers[2 * i];
  return numbers;
}

class ElementFile {
 public:
  ElementFile(Path path, const ElementPair& pair, bool is_ranking)
      : file_(std::move(path)),
        strides_(RowMajorStrides(pair.target->shape())),
        is_bool_(pair.target->dtype() == DType::kBool && pair.golden->dtype() == DType::kBool),
        is_ranking_(is_ranking),
        pending_(Format("Index,{},NPUDump,GroundTruth,AbsoluteError,RelativeError\n", pair.axes)) {}

  void Add(const Element& element) {
    AppendInteger(pending_, static_cast<int64_t>(element.index));
    auto rest = static_cast<int64_t>(element.index);
    for (size_t axis = 0; axis < std::max<size_t>(strides_.size(), strides_.empty() ? 1 : 4); ++axis) {
      const int64_t stride = axis < strides_.size() ? strides_[axis] : 1;
      AppendInteger(pending_.append(axis == 0 ? "," : " "), rest / stride);
      rest %= stride;
    }
    if (is_bool_) {
      pending_ +=
          Format(",{},{},-,-\n", element.target != 0 ? "True" : "False", element.golden != 0 ? "True" : "False");
    } else {
      for (const double number : {element.target, element.golden, element.absolute}) {
        pending_ += std::isnan(number) ? ",nan\t" : Format(",{:.6f}\t", number);
      }
      pending_ += std::isfinite(element.relative) ? Format(",{:.6f}\t\n", element.relative)
                  : is_ranking_                   ? ",-\t\n"
                                                  : ",-\n";
    }
    if (pending_.size() < 1 << 20) return;
    file_.Write(pending_);
    pending_.clear();
  }

  void Commit() {
    file_.Write(pending_);
    file_.Commit();
  }

 private:
  OutputFile file_;
  std::vector<int64_t> strides_;
  bool is_bool_;
  bool is_ranking_;
  std::string pending_;
};

// The elements with the largest of one kind of error.
class Ranking {
 public:
  Ranking(double Element::*error, uint64_t size) : error_(error), size_(size), worst_(Worse{error}) {}

  void Add(const Element& element) {
    const double error = Ranked(element.*error_);
    min_ = element.index == 0 ? error : std::min(min_, error);
    if (worst_.size() == size_ && error <= Ranked((*worst_.rbegin()).*error_)) return;
    worst_.insert(element);
    if (worst_.size() > size_) worst_.erase(std::prev(worst_.end()));
  }

  double min() const { return min_; }
  double max() const { return worst_.empty() ? 0 : Ranked((*worst_.begin()).*error_); }

  void Write(Path path, const ElementPair& pair) const {
    ElementFile file(std::move(path), pair, true);
    for (const Element& element : worst_) file.Add(element);
    file.Commit();
  }

 private:
  struct Worse {
    double Element::*error;
    bool operator()(const Element& a, const Element& b) const {
      return std::pair(Ranked(a.*error), a.index) > std::pair(Ranked(b.*error), b.index);
    }
  };

  double Element::*error_;
  uint64_t size_;
  std::set<Element, Worse> worst_;
  double min_ = 0;
};

// Writes the tables of every element and of the worst ones, in one pass. `path_of` takes the ending of a file's name.
ErrorRanges WriteElementTables(const ElementPair& pair, const SingleOp& choice,
                               const std::function<Path(std::string_view)>& path_of) {
  const Path absolute_path = path_of("_absolute_error_topn.csv");
  const Path relative_path = path_of("_relative_error_topn.csv");
  Ranking absolute(&Element::absolute, choice.top);
  Ranking relative(&Element::relative, choice.top);
  std::optional<ElementFile> file;
  uint64_t nonfinite = 0;
  for (uint64_t first = 0; first < pair.target->elements(); first += kBlockElements) {
    const size_t count = std::min<uint64_t>(kBlockElements, pair.target->elements() - first);
    const std::vector<long double> targets = ReadReals(*pair.target, first, count);
    const std::vector<long double> goldens = ReadReals(*pair.golden, first, count);
    for (size_t i = 0; i < count; ++i) {
      const auto error = static_cast<double>(std::abs(targets[i] - goldens[i]));
      const auto golden = static_cast<double>(goldens[i]);
      const Element element{first + i, static_cast<double>(targets[i]), golden, error, error / std::abs(golden)};
      nonfinite += std::isfinite(error) ? 0 : 1;
      absolute.Add(element);
      relative.Add(element);
      if (!choice.every_element) continue;
      if (element.index % choice.rows_per_file == 0) {
        if (file) file->Commit();
        file.emplace(path_of(Format("_{}.csv", element.index)), pair, false);
      }
      file->Add(element);
    }
  }
  if (file) file->Commit();
  absolute.Write(absolute_path, pair);
  relative.Write(relative_path, pair);
  return {absolute.min(), absolute.max(), relative.min(), relative.max(), nonfinite};
}

// Returns the operator's place in the run.
uint32_t FindInGraph(const ascend::DumpRuns& runs, RowPlan& row) {
  const ascend::Rules& rules = *runs.rules;
  const auto op = std::ranges::find(rules.ops, row.op_name, &ascend::RuleOp::name);
  if (op == rules.ops.end()) Fail("{}: has no operator '{}'; check -op, which -map lists", rules.file, row.op_name);
  const ascend::Group& group = rules.groups[op->group];
  if (op->between_quantizers || (group.ops.size() > 1 && op->IsInner())) {
    Fail("{}: '{}' {}, so the golden has nothing like its result; choose an operator after it", rules.file, op->name,
         op->between_quantizers ? "works on quantized numbers" : "is an inner part of a split operator");
  }
  row.rule = &*op;
  row.names = std::make_shared<RowNames>(NamesOf(rules, group));
  return runs.op_places[op - rules.ops.begin()];
}

RowPlan FindTensor(const PairedDumps& dumps, const SingleOp& choice) {
  const ascend::DumpRuns& runs = dumps.runs;
  RowPlan row{.op_name = choice.name, .names = std::make_shared<RowNames>(RowNames{choice.name, choice.name})};
  const uint32_t in_graph = runs.rules ? FindInGraph(runs, row) : kNoIndex;
  const ascend::Record* record = runs.target_dumps->Find(choice.name);
  if (record == nullptr) Fail("{}: has no dump of '{}'; check -op", runs.target.origin, choice.name);
  if (!record->problem.empty()) throw Error(record->problem);
  const Operator& op = runs.target.ops[runs.rules ? in_graph : runs.target_dumps->IndexOf(*record)];
  const std::vector<const Value*> values = DumpedValues(runs, op, !choice.tensor.input);
  const std::string_view noun = choice.tensor.input ? "input" : "output";
  const auto found = std::ranges::find(values, std::to_string(choice.tensor.index), &Value::slot);
  if (found == values.end()) {
    Fail("{}: holds {}, so there is no {} {}; check -{}", record->file, Counted(values.size(), noun), noun,
         choice.tensor.index, noun[0]);
  }
  row.value = *found;
  if (!runs.rules) row.reason = ShapeMismatch(dumps, row);
  if (const std::string reason = ReasonNotToMeasure(dumps, row); !reason.empty()) throw Error(reason);
  return row;
}

// Both sides in one shape, with channels first. Weights keep the golden's order.
ElementPair Arrange(const PairedDumps& dumps, const RowPlan& row) {
  const ascend::ValueSource& source = dumps.runs.sources[row.value->id];
  const Value& golden = dumps.GoldenOf(*row.value);
  const Shape& shape = row.value->shape();
  ElementPair pair{dumps.runs.target.open(*row.value), Reshaped(dumps.runs.golden.open(golden), shape)};
  const Layout stored = source.item->tensor.layout;
  const bool has_depth = shape.size() == 5 && (stored == Layout::kNdc1hwc0 || LayoutName(stored).size() == 5);
  Layout order = has_depth ? Layout::kNcdhw : Layout::kNchw;
  if (shape.size() >= 4 && LayoutName(source.axes).size() == shape.size()) {
    if (stored == Layout::kFractalZ) order = source.axes;
    for (TensorPtr* tensor : {&pair.target, &pair.golden}) {
      *tensor = ConvertLayout(*tensor, {.from = source.axes, .to = order}, source.item->tensor.name);
    }
  }
  for (const char axis : LayoutName(order)) pair.axes.append(pair.axes.empty() ? "" : " ").append(1, axis);
  if (shape.empty()) pair.axes = "ID";
  return pair;
}

std::string StemOf(const SingleOp& choice) {
  return Format("{}_{}_{}", choice.name, choice.tensor.input ? "input" : "output", choice.tensor.index);
}

std::string Summary(const RowPlan& row, const ElementPair& pair, const ErrorRanges& ranges) {
  RowNames names = *row.names;
  for (std::string* text : {&names.target, &names.golden}) std::ranges::replace(*text, ',', ' ');
  return Format(
      "TotalCount:{}\nNPUDump:{}\nGroundTruth:{}\nFormat:{}\nMinAbsoluteError:{:.6f}\nMaxAbsoluteError:{:.6f}\n"
      "MinRelativeError:{:.6f}\nMaxRelativeError:{:.6f}\n",
      pair.target->elements(), names.target, names.golden, pair.axes, ranges.min_absolute, ranges.max_absolute,
      ranges.min_relative, ranges.max_relative);
}

}  // namespace

void WriteSingleOp(const PairedDumps& dumps, const CompareFlags& flags, WorkerPool& pool, Outcome& outcome) {
  const RowPlan row = FindTensor(dumps, *flags.single_op);
  const ElementPair pair = Arrange(dumps, row);
  FileNames names(flags.output);
  const auto path_of = [&, stem = StemOf(*flags.single_op)](std::string_view ending) {
    return outcome.files.emplace_back(names.PathOf(stem + std::string(ending)));
  };
  const Path summary_path = path_of("_summary.txt");
  WriteNpy(*pair.target, path_of(".npy"));
  const ErrorRanges ranges = WriteElementTables(pair, *flags.single_op, path_of);
  OutputFile summary(summary_path);
  summary.Write(Summary(row, pair, ranges));
  summary.Commit();
  if (names.shortened())
    names.WriteTable(outcome.files.emplace_back(flags.output / "simple_op_mapping.csv").filename());
  outcome.lines.push_back(Format("{}: {}, largest absolute error {:.6f}", row.TensorIndex(),
                                 Counted(pair.target->elements(), "element"), ranges.max_absolute));
  if (ranges.nonfinite > 0) {
    outcome.warnings.push_back(
        Format("{}: the error of {} is not finite, and counts as 0 in the summary and the ranking", row.TensorIndex(),
               Counted(ranges.nonfinite, "element")));
  }
  if (flags.overflow_detection) {
    const ascend::DumpTensor& stored = dumps.runs.sources[row.value->id].item->tensor;
    outcome.lines.push_back(Format("OverFlow: {}", OverflowCell(*stored.Open(), pool)));
  }
}

}  // namespace opdiff::msaccucmp
