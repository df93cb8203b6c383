#include "run/run.h"

#include "base/fail.h"

namespace opdiff {
namespace {

void RequireRoom(const Run& run, size_t ops, size_t values) {
  if (values >= kNoIndex - run.value_count() || ops >= kNoIndex - run.ops.size()) {
    Fail("{}: holds over 4 billion values; dump fewer steps or modules", run.origin);
  }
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

void Run::Add(Operator op, std::span<Value> values) {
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
