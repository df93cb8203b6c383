#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "read/tensors/reader.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

// What PyTorch, its optimizers, Flax and MindSpore call the tensors that they keep. An activation's name may hold
// such a word too, as attn_weights does, but does not end in one.
bool EndsAsState(std::string_view name) {
  constexpr std::string_view kWords[] = {"weight",          "bias",        "kernel",     "gamma",
                                         "embedding_table", "exp_avg",     "exp_avg_sq", "momentum_buffer",
                                         "in_proj_weight",  "running_mean"};
  return std::ranges::count(kWords, name.substr(name.find_last_of("./") + 1)) > 0;
}

struct Names {
  bool of_checkpoint = false;
  bool numbered = false;
};

Names ReadNames(const std::vector<LooseValue>& values) {
  size_t tensors = 0;
  size_t weights = 0;
  size_t numbered = 0;
  bool state = false;
  for (const LooseValue& loose : values) {
    if (loose.sort != Sort::kTensor) continue;
    ++tensors;
    weights += NamesWeight(loose.name) ? 1 : 0;
    numbered += loose.name.find_first_of("0123456789") != std::string::npos ? 1 : 0;
    state = state || EndsAsState(loose.name);
  }
  return {state || 2 * weights > tensors, 2 * numbered > tensors};
}

// A dict with layers.10 before layers.2 was sorted as text, as JAX and safetensors do it, so its own order is lost.
bool WasSortedAsText(std::span<const LooseValue> values) {
  return std::ranges::is_sorted(values, {}, &LooseValue::name) &&
         !std::ranges::is_sorted(values, NaturalLess, &LooseValue::name);
}

// A value is slow to move, so each is moved only once the order is known.
void SortByName(std::span<LooseValue> values) {
  std::vector<std::pair<std::string_view, LooseValue*>> order;
  order.reserve(values.size());
  for (LooseValue& loose : values) order.emplace_back(loose.name, &loose);
  std::ranges::stable_sort(order, [](const auto& a, const auto& b) { return NaturalLess(a.first, b.first); });
  std::vector<LooseValue> sorted;
  sorted.reserve(values.size());
  for (const auto& [name, loose] : order) sorted.push_back(std::move(*loose));
  std::ranges::move(sorted, values.begin());
}

// Files stay in their order, and so do the values of a file that keeps one.
void PutInOrder(std::vector<LooseValue>& values, bool checkpoint) {
  for (auto first = values.begin(); first != values.end();) {
    const auto end = std::find_if(
        first, values.end(), [&](const LooseValue& next) { return !checkpoint && next.sequence != first->sequence; });
    const std::span<LooseValue> alike(first, end);
    if (checkpoint || first->sequence == kNoIndex || WasSortedAsText(alike)) {
      SortByName(alike);
      for (LooseValue& loose : alike) loose.sequence = kNoIndex;
    }
    first = end;
  }
}

// tensor.item() and tolist() give Python's floats, which keep the digits of the type that they came from and no more.
// So a float is taken to be of the narrowest type that holds it exactly, among float32 and those of the run's tensors.
DType TypeOfFloats(const Tensor& floats, const std::set<DType>& types) {
  const std::vector<double> numbers = ReadNumbers<double>(floats, 0, floats.elements());
  // A count is exact, whatever could hold it.
  const bool whole = std::ranges::all_of(numbers, [](double number) { return number == std::trunc(number); });
  for (const DType type : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    const auto fits = [&](double number) {
      int exponent = 0;
      const double digits = std::ldexp(std::frexp(number, &exponent), Info(type).precision_bits);
      return !std::isfinite(number) || digits == std::trunc(digits);
    };
    if ((type == DType::kFloat32 || (types.contains(type) && !whole)) && std::ranges::all_of(numbers, fits))
      return type;
  }
  return DType::kFloat64;
}

Value MakeValue(const LooseValue& loose, const std::set<DType>& types, Run& run) {
  Value value{.role = Role::kOutput};
  if (!loose.open) {
    value.scalar =
        Scalar::Text(run.Keep(loose.text), loose.sort == Sort::kString ? Scalar::Type::kText : Scalar::Type::kList);
    value.signature = run.Intern(ValueKind::kOther, "object", "", {});
    return value;
  }
  const bool floats = loose.sort == Sort::kNumbers && ParseDType(loose.dtype_name) == DType::kFloat64;
  value.file = run.Keep(loose.file.empty() ? run.origin : loose.file);
  value.signature = run.Intern(ValueKind::kTensor, floats ? kPythonFloats : "tensor",
                               floats ? Name(TypeOfFloats(*loose.open(), types)) : loose.dtype_name, loose.shape);
  return value;
}

class MemoryReader final : public Reader {
 public:
  MemoryReader(std::vector<LooseValue> values, bool checkpoint)
      : Reader({}), values_(std::move(values)), checkpoint_(checkpoint) {}

  // The source's path only names it, so its run has none.
  std::optional<Source> Recognise(const Path& label) const override {
    Source source = OneRun(label, {});
    source.runs[0].label = label;
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool&, Progress*) const override {
    return MakeLooseRun(place.label, values_, {.checkpoint = checkpoint_});
  }

 private:
  std::vector<LooseValue> values_;
  bool checkpoint_;
};

}  // namespace

Run MakeLooseRun(std::string origin, std::vector<LooseValue> values, SavedTensors saved, bool of_folder) {
  const Names names = ReadNames(values);
  saved.checkpoint = saved.checkpoint || names.of_checkpoint;
  PutInOrder(values, saved.checkpoint);
  std::set<DType> types;
  for (const LooseValue& loose : values) {
    if (const auto dtype = ParseDType(loose.dtype_name); dtype && loose.sort == Sort::kTensor) types.insert(*dtype);
  }

  Run run;
  run.origin = std::move(origin);
  run.detail = Detail::kElements;
  run.saved_by_hand = true;
  run.independent = saved.checkpoint || (!of_folder && !names.numbered);
  std::map<std::string_view, uint32_t> storages;
  std::vector<std::function<TensorPtr()>> by_id;
  run.ops.reserve(values.size());
  for (LooseValue& loose : values) {
    Value value = MakeValue(loose, types, run);
    const std::string_view name = run.Keep(loose.name);
    run.Add({.name = name, .stem = name, .type = loose.open ? name : "object", .kind = OpKind::kSaved}, {&value, 1});
    const uint32_t storage =
        loose.storage.empty() ? kNoIndex : storages.try_emplace(loose.storage, value.id).first->second;
    saved.entries.push_back({loose.sequence, storage, loose.sort == Sort::kTensor, loose.optional, loose.quantized});
    by_id.push_back(std::move(loose.open));
  }
  run.open = [by_id = std::move(by_id)](const Value& value) { return by_id[value.id](); };
  run.saved = std::make_shared<SavedTensors>(std::move(saved));
  return run;
}

bool HaveNumberedNames(const std::vector<LooseValue>& values) { return ReadNames(values).numbered; }

Source SourceInMemory(const Path& label, std::vector<LooseValue> values, bool checkpoint) {
  return *std::make_shared<MemoryReader>(std::move(values), checkpoint)->Recognise(label);
}

}  // namespace opdiff
