#include "run/run.h"

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

void RequireRoom(const Run& run, size_t ops, size_t values) {
  if (values >= kNoIndex - run.value_count() || ops >= kNoIndex - run.ops.size()) {
    Fail("{}: holds over 4 billion values; dump fewer steps or modules", run.origin);
  }
}

std::optional<double> Argument(const Operator& op, std::string_view name, std::string_view position) {
  const Value* value = op.Find(Role::kInput, name);
  if (value == nullptr && op.kind == OpKind::kCall) value = op.Find(Role::kInput, position);
  return value == nullptr ? std::nullopt : value->scalar.Number();
}

// Values are const only to those who read the run.
Value& Own(const Value& value) { return const_cast<Value&>(value); }

}  // namespace

const Value* Operator::Find(Role role, std::string_view slot) const {
  for (const Value& value : values) {
    if (value.role == role && value.slot == slot) return &value;
  }
  return nullptr;
}

bool Operator::IsWeight(const Value& value) const {
  if (value.role == Role::kParameter) return true;
  if (traits->weights == 0 || value.role != Role::kInput || phase != Phase::kForward) return false;
  if (value.slot.size() != 1) return IsOneOf(value.slot, {"weight", "bias", "gamma", "running_mean", "running_var"});
  const int position = value.slot[0] - '0';
  // The first argument of addmm is a bias only if it is a vector.
  return position >= 0 && position < 8 && (traits->weights >> position & 1) != 0 &&
         (position > 0 || value.shape().size() == 1);
}

bool Operator::IsUnwritten(const Value& value) const {
  if (kind != OpKind::kCall || phase != Phase::kForward) return false;
  // After the result come a workspace, and the seed and offset of its dropout.
  if (value.role == Role::kOutput)
    return Has(Trait::kAllocates) || (traits->type == "fusionattention" && value.slot != "0");
  if (value.slot == "out") return true;
  return (Has(Trait::kOverwrites) || Has(Trait::kAllocates)) &&
         (value.slot == "0" || value.slot.starts_with("0.") || IsOneOf(value.slot, {"output", "tensor_list"}));
}

bool Operator::DrawsNumbers() const {
  if (traits->type == "attention") return Argument(*this, "dropout_p", "4") > 0;
  if (traits->type == "fusionattention") return Argument(*this, "keep_prob", "9").value_or(1) < 1;
  if (Has(Trait::kDropout)) return Argument(*this, "p", "1") != 0 && Argument(*this, "training", "2") != 0;
  return Has(Trait::kRandom);
}

bool Operator::UpdatesStatistics() const {
  return traits->type == "batchnorm" && Argument(*this, "training", "5") == 1;
}

const OperatorTraits* Run::TraitsOf(const Operator& op) {
  static constexpr OperatorTraits kNone;
  if (op.kind == OpKind::kSaved) return &kNone;
  const bool collective = op.path.ends_with("Distributed") || op.stem.starts_with("communication.");
  const Namespace space = op.kind == OpKind::kModule ? Namespace::kModules
                          : collective               ? Namespace::kCollectives
                                                     : Namespace::kFunctions;
  const OperatorTraits*& known = traits_by_type_[static_cast<size_t>(space)][op.type];
  if (known != nullptr) return known;
  const OperatorTraits found = LookUpTraits(Keep(PlainType(op.type)), space);
  return known = arena_.Copy<OperatorTraits>({&found, 1}).data();
}

void Run::Add(Operator op, std::span<Value> values) {
  op.traits = TraitsOf(op);
  RequireRoom(*this, 1, values.size());
  for (Value& value : values) {
    value.id = value_count_++;
    value.op = static_cast<uint32_t>(ops.size());
  }
  op.values = arena_.Copy<Value>(values);
  ops.push_back(op);
}

void Run::Append(Run later) {
  RequireRoom(*this, later.ops.size(), later.value_count_);
  std::unordered_map<const Signature*, const Signature*> interned;
  for (const Signature& each : later.signatures_) {
    interned[&each] = Intern(each.kind, each.type, each.dtype_name, each.shape);
  }
  for (const Operator& op : later.ops) {
    for (const Value& value : op.values) {
      Own(value).id += value_count_;
      Own(value).op = static_cast<uint32_t>(ops.size());
      Own(value).signature = interned[value.signature];
    }
    ops.push_back(op);
  }
  for (const auto& [id, transfer] : later.transfers) transfers[value_count_ + id] = transfer;
  value_count_ += later.value_count_;
  arena_.Adopt(std::move(later.arena_));
}

const Signature* Run::Intern(ValueKind kind, std::string_view type, std::string_view dtype_name, const Shape& shape) {
  key_.assign(1, static_cast<char>(kind));
  key_.append(type).append(1, '\0').append(dtype_name).append(1, '\0');
  key_.append(reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(int64_t));
  if (const auto found = signature_by_key_.find(key_); found != signature_by_key_.end()) return found->second;
  signatures_.push_back(
      {kind, Keep(type), Keep(dtype_name), ParseDType(dtype_name), shape, CountElements(shape).value()});
  return signature_by_key_[Keep(key_)] = &signatures_.back();
}

void Run::Reshape(const Value& value, const Shape& shape) {
  const Signature& old = *value.signature;
  Own(value).signature = Intern(old.kind, old.type, old.dtype_name, shape);
}

void Run::AppendName(std::string& out, const Value& value) const {
  constexpr std::string_view kRoleWords[] = {".input", ".parameters", ".output"};
  const Operator& op = OperatorOf(value);
  out += op.name;
  if (op.kind != OpKind::kSaved && op.phase != Phase::kParameterGradient) {
    out += kRoleWords[static_cast<size_t>(value.role)];
  }
  if (!value.slot.empty()) out.append(1, '.').append(value.slot);
}

std::string Run::NameOf(const Value& value) const {
  std::string name;
  AppendName(name, value);
  return name;
}

std::string RunId::ToString() const {
  if (!inputs.empty()) return inputs;
  if (step && rank) return Format("step {}, rank {}", *step, *rank);
  if (step) return Format("step {}", *step);
  return rank ? Format("rank {}", *rank) : "";
}

}  // namespace opdiff
