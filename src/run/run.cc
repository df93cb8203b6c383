#include "run/run.h"

#include "base/fail.h"

namespace opdiff {

const Value* Operator::Find(Role role, std::string_view slot) const {
  for (const Value& value : values) {
    if (value.role == role && value.slot == slot) return &value;
  }
  return nullptr;
}

void Run::Add(Operator op, std::span<Value> values) {
  if (values.size() >= kNoIndex - value_count_ || ops.size() + 1 >= kNoIndex) {
    Fail("{}: holds over 4 billion values; dump fewer steps or modules", origin);
  }
  for (Value& value : values) {
    value.id = value_count_++;
    value.op = static_cast<uint32_t>(ops.size());
  }
  op.values = arena_.Copy<Value>(values);
  ops.push_back(op);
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
  // Values are const only to those who read the run.
  const_cast<Value&>(value).signature = Intern(old.kind, old.type, old.dtype_name, shape);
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
