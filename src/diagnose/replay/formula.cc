#include "diagnose/replay/formula.h"

#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/replay/narrowing.h"
#include "diagnose/replay/products.h"
#include "run/operators.h"

namespace opdiff::replay {
namespace {

int64_t ToInteger(double number) {
  Require(std::abs(number) < 0x1p40);
  return static_cast<int64_t>(number);
}

// PyTorch also accepts NumPy's word for an axis, and MindSpore has only that.
std::string_view Keyword(const Operator& op, std::string_view name) {
  const bool respelled =
      name == "dim" && (op.Find(Role::kInput, "axis") != nullptr || op.Find(Role::kInput, "axis.0") != nullptr);
  return respelled ? "axis" : name;
}

}  // namespace

Call::Call(const Records& records, const ReplayOptions& options)
    : records_(records), manner_(options), known_(records.forward->values.size()) {
  Ignore({{kNoPosition, "out"}});
  if (records.backward == nullptr) return;
  if (records.run->OperatorOf(output()).phase == Phase::kParameterGradient) {
    wanted_ = records.forward->Find(Role::kParameter, output().slot);
    Require(wanted_ != nullptr);
    return;
  }
  // A backward record lists gradients in autograd's order, not the arguments'. Any argument of that size may be meant.
  std::vector<const Value*> candidates;
  for (const Value& value : records.forward->values) {
    if (value.role != Role::kInput || !value.IsTensor() || value.elements() != output().elements()) continue;
    candidates.insert(value.slot == output().slot ? candidates.begin() : candidates.end(), &value);
  }
  if (!candidates.empty()) wanted_ = candidates[Choose(candidates.size())];
  wanted_variants_ = variants_;
}

const Value* Call::Noted(const Value* value) const {
  if (value != nullptr) known_[static_cast<size_t>(value - records_.forward->values.data())] = true;
  return value;
}

void Call::Ignore(std::initializer_list<Operand> operands) const {
  for (const Value& value : records_.forward->values) {
    const std::string_view argument = value.slot.substr(0, value.slot.find('.'));  // An item's slot is such as "dim.0".
    const std::optional<int64_t> position = IsModule() || value.IsTensor() ? std::nullopt : ParseCount(argument);
    const auto is_meant = [&](Operand operand) { return argument == operand.name || position == operand.position; };
    if (std::ranges::any_of(operands, is_meant)) Noted(&value);
  }
}

void Call::IgnoreCast(Operand dtype) const {
  Require(!Has(dtype) || HoldsFloats(output()) || IsExact(TypeOf({0, "input"}).value_or(DType::kFloat32)));
  Require(!TypeOf(dtype).has_value());
}

bool Call::KnowsAllArguments() const {
  const std::span<const Value> values = records_.forward->values;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!known_[i] && values[i].role != Role::kOutput && !values[i].IsNone()) return false;
  }
  return true;
}

void Call::RequireKnownArguments(Array (*forward)(Call&)) {
  if (KnowsAllArguments()) return;
  Require(records_.backward != nullptr && forward != nullptr);
  Call rehearsal = *this;
  rehearsal.variants_ = wanted_variants_;
  rehearsal.opens_files_ = false;
  forward(rehearsal);
  Require(rehearsal.KnowsAllArguments());
}

const Value* Call::Find(Operand operand) const {
  const Operator& op = *records_.forward;
  const Value* found = nullptr;
  if (IsModule()) {
    // MindSpore's names.
    const std::string_view alias = operand.name == "weight" ? "gamma" : operand.name == "bias" ? "beta" : operand.name;
    for (const std::string_view name : {operand.name, alias})
      found = found != nullptr ? found : op.Find(Role::kParameter, name);
    if (found == nullptr && operand.position == 0) found = FirstTensor(op, Role::kInput);
  } else {
    found = op.Find(Role::kInput, Keyword(op, operand.name));
    if (found == nullptr) found = op.Find(Role::kInput, std::to_string(operand.position));
  }
  return found != nullptr && found->IsNone() ? nullptr : Noted(found);
}

bool Call::Has(Operand operand) const { return Find(operand) != nullptr; }
bool Call::IsEmpty(Operand operand) const {
  return Has(operand) && Find(operand)->IsTensor() && Find(operand)->elements() == 0;
}
bool Call::Wants(Operand operand) const { return wanted_ != nullptr && Find(operand) == wanted_; }

Array Call::Open(const Value* value) const {
  Require(value != nullptr && value->IsTensor());
  if (!opens_files_) return Broadcast(0, value->shape());
  Require(!value->file.empty());
  return Array::Of(records_.run->open(*value)).Reshaped(value->shape());
}

Array Call::Get(Operand operand) const {
  const Value* value = Find(operand);
  if (value != nullptr && !value->IsTensor()) return Number(operand, 0);
  Array array = Open(value);
  if (manner_.mantissa_bits == 0 || (manner_.rounded != nullptr && manner_.rounded != value)) return array;
  return Map(array,
             [options = manner_](double x) { return RoundMantissa(x, options.mantissa_bits, options.truncates); });
}

std::optional<DType> Call::TypeOf(Operand operand) const {
  return Has(operand) ? Find(operand)->dtype() : std::nullopt;
}

double Call::Number(Operand operand, double fallback) const {
  const Value* value = Find(operand);
  if (value == nullptr) return fallback;
  Require(value->scalar.Number().has_value());
  return *value->scalar.Number();
}

int64_t Call::Integer(Operand operand, int64_t fallback) const {
  return ToInteger(Number(operand, static_cast<double>(fallback)));
}

bool Call::Flag(Operand operand, bool fallback) const {
  const double number = Number(operand, fallback ? 1 : 0);
  Require(number == 0 || number == 1);
  return number == 1;
}

bool Call::IsText(Operand operand) const { return Has(operand) && Find(operand)->scalar.type() == Scalar::Type::kText; }

std::string_view Call::Mode(Operand operand, std::initializer_list<std::string_view> known) const {
  if (!Has(operand)) return *known.begin();
  const std::string_view mode = Find(operand)->scalar.text();
  Require(IsText(operand) && std::ranges::find(known, mode) != known.end());
  return mode;
}

std::vector<const Value*> Call::Items(Operand operand) const {
  if (Has(operand)) return {Find(operand)};
  std::vector<const Value*> items;
  for (const std::string& list :
       {std::string(Keyword(*records_.forward, operand.name)), std::to_string(operand.position)}) {
    while (const Value* item = records_.forward->Find(Role::kInput, Format("{}.{}", list, items.size())))
      items.push_back(Noted(item));
  }
  return items;
}

std::vector<int64_t> Call::Integers(Operand operand) const {
  std::vector<int64_t> integers;
  for (const Value* item : Items(operand)) {
    Require(item->scalar.Number().has_value());
    integers.push_back(ToInteger(*item->scalar.Number()));
  }
  return integers;
}

Array Call::ForwardOutput() const { return Open(FirstTensor(*records_.forward, Role::kOutput)); }

const Shape& Call::ForwardShape() const {
  const Value* output = FirstTensor(*records_.forward, Role::kOutput);
  Require(output != nullptr);
  return output->shape();
}

Array Call::Gradient() const { return Open(records_.backward->Find(Role::kInput, "0")).Reshaped(ForwardShape()); }

size_t Call::Choose(size_t count) {
  Require(count > 0);
  const size_t choice = manner_.variant / variants_ % count;
  variants_ *= static_cast<uint32_t>(count);
  return choice;
}

int64_t Call::Buckets(int64_t length, double work, uint64_t held) {
  constexpr double kFreeWork = 2e6;
  constexpr double kFewestBuckets = 4;
  NoteProduct();
  if (manner_.whole) {
    Require(work <= kMostWork);
    return length;
  }
  double reading = 0;
  for (const Value& value : records_.forward->values) reading += static_cast<double>(value.elements());
  const double affordable = std::max(kFewestBuckets, static_cast<double>(length) * (kFreeWork + reading) / work);
  const double fitting = std::max(1.0, static_cast<double>(kMaxHeld) / 4 / static_cast<double>(held));
  return static_cast<int64_t>(std::min({static_cast<double>(length), affordable, fitting}));
}

Array Call::RecordedOutput() const {
  const Array recorded = Open(records_.output);
  return view_ ? view_(recorded) : recorded;
}

const Formula* FindFormula(const Operator& op) {
  const bool is_module = op.kind == OpKind::kModule;
  const std::string type = is_module ? PlainClass(op.type) : PlainType(op.type);
  const Formula* best = nullptr;
  for (const auto& table : {ActivationFormulas(), ArithmeticFormulas(), AttentionFormulas(), LinearFormulas(),
                            MoverFormulas(), NormFormulas(), SelectionFormulas()}) {
    for (const Formula& formula : table) {
      const bool fits = is_module ? !formula.exact && type.ends_with(formula.type) : type == formula.type;
      if (fits && (best == nullptr || formula.type.size() > best->type.size())) best = &formula;
    }
  }
  return best;
}

}  // namespace opdiff::replay
