#include "read/sglang/records.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "tensor/blocks.h"
#include "tensor/summary.h"

namespace opdiff::sglang {
namespace {

using Kind = Record::Kind;
using Statistics = std::array<Scalar, kStatisticCount>;

// A tensor that cannot be read gets none here, since measuring reports it.
Statistics StatisticsOf(const Tensor& tensor) try {
  if (tensor.elements() == 0) return {};
  double most = -std::numeric_limits<double>::infinity();
  double least = -most;
  double sum = 0;
  double squares = 0;
  ForEachBlock<float>(tensor, [&](uint64_t, const std::vector<float>& numbers) {
    const std::array<double, 4> block = SummarizeFloats(numbers);
    most = std::max(most, block[0]);
    least = std::min(least, block[1]);
    sum += block[2];
    squares += block[3];
  });
  if (std::isnan(squares)) most = least = squares;
  return {Scalar::Float(most), Scalar::Float(least), Scalar::Float(sum / static_cast<double>(tensor.elements())),
          Scalar::Float(std::sqrt(squares))};
} catch (const Error&) {
  return {};
}

// An operator, before it has its name.
struct Draft {
  std::string_view path;
  bool is_module = true;
  std::map<std::pair<Role, std::string_view>, size_t> records;  // Their indices.
  std::vector<size_t> children;                                 // These are indices of drafts that have ended.
  size_t parent = SIZE_MAX;

  bool Add(Role role, std::string_view slot, size_t record) { return records.try_emplace({role, slot}, record).second; }
};

// Gives the operators in the order in which they ended.
class Nester {
 public:
  explicit Nester(const std::vector<Record>& records) : records_(records) {
    for (const Record& record : records) {
      if (record.kind <= Kind::kOutput) modules_.insert(record.path);
      if (record.kind == Kind::kOutput) returning_.insert(record.path);
    }
  }

  std::vector<Draft> Nest() && {
    for (size_t index = 0; index < records_.size(); ++index) {
      const Kind kind = records_[index].kind;
      if (kind == Kind::kInput) {
        AddInput(index);
      } else if (kind == Kind::kOutput) {
        AddOutput(index);
      } else if (!(kind == Kind::kGiven && AddGiven(index)) && !(kind == Kind::kWeight && AddWeight(index))) {
        if (kind == Kind::kGradient) EndDownTo(0);
        Draft saved{.is_module = false};
        saved.Add(Role::kOutput, {}, index);
        End(std::move(saved));
      }
    }
    EndDownTo(0);
    for (Draft& draft : ended_) {
      const auto weights = draft.is_module ? weights_.find(draft.path) : weights_.end();
      if (weights != weights_.end())
        draft.records.insert(weights->second.records.begin(), weights->second.records.end());
    }
    return std::move(ended_);
  }

 private:
  void End(Draft draft) {
    for (const size_t child : draft.children) ended_[child].parent = ended_.size();
    if (!open_.empty()) open_.back().children.push_back(ended_.size());
    has_called_ = has_called_ || draft.is_module;
    ended_.push_back(std::move(draft));
  }

  void EndDownTo(size_t depth) {
    while (open_.size() > depth) {
      Draft draft = std::move(open_.back());
      open_.pop_back();
      End(std::move(draft));
    }
  }

  void BeginModel() {
    EndDownTo(0);
    open_.emplace_back();
    has_called_ = false;
  }

  // A module that returns an object has no output, so it ends where one begins that does not lie in it. The others end
  // only with their outputs, since a module that several layers share has the path of the first.
  void MakeWayFor(std::string_view path) {
    if (open_.empty()) return BeginModel();
    while (open_.size() > kMaxNesting ||
           (open_.size() > 1 && !returning_.contains(open_.back().path) && !LiesIn(path, open_.back().path)))
      EndDownTo(open_.size() - 1);
  }

  void AddInput(size_t index) {
    const Record& record = records_[index];
    const bool goes_on = !open_.empty() && open_.back().path == record.path &&
                         (record.path.empty() ? !has_called_ : open_.back().children.empty());
    if (goes_on && open_.back().Add(Role::kInput, record.slot, index)) return;
    if (record.path.empty()) {
      BeginModel();
    } else {
      MakeWayFor(record.path);
      open_.push_back({record.path});
    }
    open_.back().Add(Role::kInput, record.slot, index);
  }

  void AddOutput(size_t index) {
    const Record& record = records_[index];
    const bool goes_on = index > 0 && records_[index - 1].kind == Kind::kOutput && ended_.back().path == record.path;
    if (goes_on && ended_.back().Add(Role::kOutput, record.slot, index)) return;
    if (open_.empty()) BeginModel();
    const auto begun = std::ranges::find(open_, record.path, &Draft::path);
    if (begun != open_.end()) {
      EndDownTo(static_cast<size_t>(begun - open_.begin()) + 1);
    } else {
      BeginWithoutInputs(record.path);
    }
    open_.back().Add(Role::kOutput, record.slot, index);
    EndDownTo(open_.size() - 1);
  }

  // Only the paths tell which of the modules that have just ended were its own.
  void BeginWithoutInputs(std::string_view path) {
    MakeWayFor(path);
    std::vector<size_t>& before = open_.back().children;
    auto first = before.end();
    for (auto at = before.end(); at != before.begin();) {
      const Draft& draft = ended_[*--at];
      if (draft.is_module && !LiesIn(draft.path, path)) break;
      if (draft.is_module) first = at;
    }
    Draft draft{.path = path, .children = {first, before.end()}};
    before.erase(first, before.end());
    open_.push_back(std::move(draft));
  }

  // Inner modules that take the same by its keyword save it again.
  bool AddGiven(size_t index) {
    if (modules_.empty()) return false;
    const auto returns = [&](const Draft& draft) { return returning_.contains(draft.path); };
    if (open_.empty() || (has_called_ && records_[index].slot == "input_ids" && std::ranges::none_of(open_, returns)))
      BeginModel();
    return open_.size() == 1 && !has_called_ && open_[0].Add(Role::kInput, records_[index].slot, index);
  }

  bool AddWeight(size_t index) {
    const Record& record = records_[index];
    return modules_.contains(record.path) && weights_[record.path].Add(Role::kParameter, record.slot, index);
  }

  const std::vector<Record>& records_;
  std::set<std::string_view> modules_;
  std::set<std::string_view> returning_;  // These have outputs.
  std::map<std::string_view, Draft> weights_;
  std::vector<Draft> open_;  // The first is the model.
  std::vector<Draft> ended_;
  bool has_called_ = false;  // A module has ended since the model began.
};

// The names are those of a recording, but that a module's class is not known.
std::vector<Operator> NameOperators(const std::vector<Draft>& drafts, const std::vector<Record>& records, Run& run) {
  std::vector<Operator> ops;
  std::map<std::string, int64_t> calls;
  for (const Draft& draft : drafts) {
    const Record* saved = draft.is_module ? nullptr : &records[draft.records.begin()->second];
    const std::string stem =
        saved != nullptr ? saved->name : Format("Module{}{}", draft.path.empty() ? "" : ".", draft.path);
    const int64_t call = calls[stem]++;
    const std::string_view name =
        run.Keep(saved != nullptr ? Format("{}.{}.debug", stem, call) : Format("{}.forward.{}", stem, call));
    Operator& op = ops.emplace_back(Operator{.name = name, .stem = name.substr(0, stem.size()), .call = call});
    op.kind = saved != nullptr ? OpKind::kSaved : OpKind::kModule;
    op.type = saved != nullptr ? op.stem : std::string_view();
    op.path = op.stem.substr(op.stem.size() - draft.path.size());
    op.phase = saved != nullptr && saved->kind == Kind::kGradient ? Phase::kBackward : Phase::kForward;
  }
  for (size_t index = 0; index < ops.size(); ++index) {
    if (drafts[index].parent == SIZE_MAX) continue;
    ops[index].parent = static_cast<uint32_t>(drafts[index].parent);
    ops[index].parent_name = ops[drafts[index].parent].name;
  }
  return ops;
}

Value MakeValue(const Record& record, Run& run) {
  const TensorPtr& tensor = record.value.tensor;
  const Sort sort = record.value.sort;
  if (tensor) {
    return {.signature = run.Intern(ValueKind::kTensor, "torch.Tensor", Format("torch.{}", Name(tensor->dtype())),
                                    tensor->shape()),
            .file = run.Keep(record.file)};
  }
  return {.signature = run.Intern(ValueKind::kOther, sort == Sort::kString ? "str" : "object", "", {}),
          .scalar = Scalar::Text(run.Keep(record.value.text),
                                 sort == Sort::kString ? Scalar::Type::kText : Scalar::Type::kList)};
}

}  // namespace

bool LiesIn(std::string_view path, std::string_view outer) {
  return path.size() > outer.size() && path.starts_with(outer) && (outer.empty() || path[outer.size()] == '.');
}

void AddRecords(std::vector<Record> records, RankClaims claims, Run& run, WorkerPool& pool, Progress* progress) {
  if (records.empty() && !run.gaps.empty()) throw Error(run.gaps[0]);
  if (records.empty()) Fail("{}: holds no value that can be compared; dump tensors", run.origin);
  std::vector<Statistics> statistics(records.size());
  pool.ForEachReading(records.size(), [&](size_t index) {
    if (progress != nullptr) progress->ThrowIfInterrupted();
    if (records[index].value.tensor) statistics[index] = StatisticsOf(*records[index].value.tensor);
  });
  const std::vector<Draft> drafts = Nester(records).Nest();
  const std::vector<Operator> ops = NameOperators(drafts, records, run);
  std::vector<TensorPtr> tensors;
  for (size_t op = 0; op < ops.size(); ++op) {
    std::vector<std::tuple<Role, size_t, std::string_view>> order;
    for (const auto& [place, index] : drafts[op].records) order.emplace_back(place.first, index, place.second);
    std::ranges::sort(order);
    std::vector<Value> values;
    for (const auto& [role, index, slot] : order) {
      Value& value = values.emplace_back(MakeValue(records[index], run));
      value.role = role;
      value.slot = run.Keep(slot);
      value.statistics = statistics[index];
      if (const std::optional<Cut>& cut = records[index].cut) claims.cuts.emplace(tensors.size(), *cut);
      tensors.push_back(records[index].value.tensor);
    }
    run.Add(ops[op], values);
  }
  run.detail = Detail::kElements;
  run.shares_files = true;
  run.saved_by_hand = std::ranges::none_of(drafts, &Draft::is_module);
  run.has_parents = !run.saved_by_hand;
  run.claims = std::make_shared<RankClaims>(std::move(claims));
  run.open = [tensors = std::move(tensors)](const Value& value) { return tensors[value.id]; };
}

std::vector<NamedTensor> ReadValues(const Path& file, std::vector<std::string>& gaps) try {
  const auto source = std::make_shared<File>(file);
  source->CacheIfSmall();
  TensorFile content = ReadTensorFile(source, Depth::kEverything);
  source->Release();
  for (const SkippedItem& item : content.skipped) {
    if (LiesIn(item.key, "meta")) continue;
    gaps.push_back(Format("{}: cannot read {} ({}); dump plain tensors of a common dtype", file.native(),
                          Printable(item.key, 100), item.reason));
  }
  return std::move(content.tensors);
} catch (const Error& error) {
  gaps.emplace_back(error.what());
  return {};
}

}  // namespace opdiff::sglang
