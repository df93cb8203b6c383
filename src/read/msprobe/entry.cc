#include "read/msprobe/entry.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/text/unicode.h"

namespace opdiff {
namespace {

struct Field {
  std::string_view key;
  Role role;
};
// Values take this order, whatever the order in the file.
constexpr Field kFields[] = {{"input_args", Role::kInput},
                             {"input_kwargs", Role::kInput},
                             {"input", Role::kInput},
                             {"parameters", Role::kParameter},
                             {"output", Role::kOutput}};

void AppendRepr(std::string& out, const JsonNode& node);

Scalar LeafScalar(const JsonLeaf& leaf) {
  switch (leaf.type) {
    case JsonType::kBool:
      return Scalar::Bool(leaf.integer != 0);
    case JsonType::kInteger:
      return Scalar::Integer(leaf.integer);
    case JsonType::kFloat:
      return Scalar::Float(leaf.real);
    case JsonType::kWideInteger:
      return Scalar::Text(leaf.text, Scalar::Type::kWideInteger);
    case JsonType::kString:
      return Scalar::Text(leaf.text);
    default:
      return {};
  }
}

void AppendContainerRepr(std::string& out, const JsonNode& node) {
  out += node.IsObject() ? '{' : '[';
  for (const JsonNode& child : node) {
    if (&child != &node + 1) out += ", ";
    if (node.IsObject()) {
      AppendPythonString(out, child.key);
      out += ": ";
    }
    AppendRepr(out, child);
  }
  out += node.IsObject() ? '}' : ']';
}

void AppendRepr(std::string& out, const JsonNode& node) {
  if (node.kind != JsonNode::Kind::kLeaf) return AppendContainerRepr(out, node);
  if (node.Is(JsonType::kString)) return AppendPythonString(out, node.leaf.text);
  LeafScalar(node.leaf).AppendTo(out);
}

bool HasString(const JsonNode& object, std::string_view key) {
  const JsonNode* member = object.Find(key);
  return member != nullptr && member->Is(JsonType::kString);
}

std::optional<Statistic> ParseStatistic(std::string_view key) {
  if (key == "Max") return kMax;
  if (key == "Min") return kMin;
  if (key == "Mean") return kMean;
  if (key == "Norm") return kNorm;
  return std::nullopt;
}

// Some versions write a non-finite statistic as a string, and scripts that rewrite a dump do so with any number.
Scalar NumberFromText(const Scalar& scalar) {
  if (scalar.type() != Scalar::Type::kText) return scalar;
  const std::optional<double> number = ParseReal(scalar.text());
  return number ? Scalar::Float(*number) : scalar;
}

// -1 unless the node holds a whole number, such as 8, 8.0 or "8".
int64_t AxisLength(const JsonNode& axis) {
  if (axis.Is(JsonType::kInteger)) return axis.leaf.integer;
  const double length = NumberFromText(LeafScalar(axis.leaf)).Number().value_or(-1);
  const bool whole = length >= 0 && length <= static_cast<double>(kMaxElements) && length == std::trunc(length);
  return whole ? static_cast<int64_t>(length) : -1;
}

}  // namespace

void NoteDamagedEntries(Run& run) {
  const auto garbled = std::ranges::find_if(run.ops, [](const Operator& op) { return !IsUtf8(op.name); });
  if (garbled != run.ops.end()) {
    run.warnings.push_back(
        Format("{}: the name {} is not UTF-8, so it may find neither its partner nor its files; "
               "save the file as UTF-8",
               run.origin, garbled->name));
  }
  std::vector<std::string> names;
  for (const Operator& op : run.ops) {
    if (op.damaged) names.emplace_back(op.name);
  }
  if (names.empty()) return;
  run.gaps.push_back(Format("{}: {} could not be read in full (malformed, or nested over {} deep); check those records",
                            run.origin, Listed(names), kMaxNesting));
}

void EntryReader::Add(std::string_view name, const JsonNode& entry) {
  op_ = ParseEntryName(run_.Keep(name));
  values_.clear();
  const bool has_fields = entry.IsObject() && std::any_of(std::begin(kFields), std::end(kFields),
                                                          [&](const Field& field) { return entry.Find(field.key); });
  // A record outside the naming scheme is a call if it is laid out as one.
  if (op_.kind == OpKind::kSaved && has_fields && !op_.name.ends_with(".debug")) op_.kind = OpKind::kCall;
  if (op_.kind == OpKind::kSaved || op_.phase == Phase::kParameterGradient) {
    Descend(entry, Role::kOutput);
  } else if (entry.IsObject()) {
    for (const Field& field : kFields) {
      if (const JsonNode* node = entry.Find(field.key)) Descend(*node, field.role);
    }
  } else {
    op_.damaged = true;
  }
  run_.Add(op_, values_);
}

void EntryReader::Descend(const JsonNode& node, Role role) {
  if (node.kind == JsonNode::Kind::kTooDeep || slot_.size() > kMaxSlotBytes) {
    op_.damaged = true;
    return;
  }
  if (node.kind == JsonNode::Kind::kLeaf) {
    if (node.key != "is_recompute") AddLeaf(node.Is(JsonType::kNull) ? nullptr : &node, role);
    return;
  }
  if (node.IsObject() && HasString(node, "type")) return AddLeaf(&node, role);
  if (node.IsObject() && HasString(node, "class_type")) {
    // A point-to-point operation stands for its tensor.
    if (const JsonNode* tensor = node.Find("tensor")) {
      const size_t index = values_.size();
      Descend(*tensor, role);
      const JsonNode* operation = node.Find("op");
      const JsonNode* peer = node.Find("peer");
      if (values_.size() == index || operation == nullptr || peer == nullptr) return;
      run_.transfers[static_cast<uint32_t>(run_.value_count() + index)] = {ToScalar(*operation), ToScalar(*peer)};
      return;
    }
  }
  const size_t prefix = slot_.size();
  const bool numbered = node.IsArray() && op_.phase != Phase::kParameterGradient;
  int64_t index = 0;
  for (const JsonNode& child : node) {
    if (prefix > 0 && (numbered || node.IsObject())) slot_ += '.';
    if (numbered) AppendInteger(slot_, index++);
    slot_ += child.key;
    Descend(child, role);
    slot_.resize(prefix);
  }
}

void EntryReader::AddLeaf(const JsonNode* record, Role role) {
  Value& value = values_.emplace_back();
  value.role = role;
  value.id = static_cast<uint32_t>(run_.value_count() + values_.size() - 1);
  value.slot = run_.Keep(slot_);
  if (record == nullptr) {
    value.signature = run_.Intern(ValueKind::kNone, "", "", {});
  } else if (record->IsObject()) {
    // A made-up shape would be reported as a difference between the runs.
    if (!Describe(*record, value) || (read_more_ && !read_more_(*record, value))) {
      values_.pop_back();
      op_.damaged = true;
    }
  } else {
    value.signature = run_.Intern(ValueKind::kOther, "", "", {});
    value.scalar = ToScalar(*record);
  }
}

bool EntryReader::Describe(const JsonNode& record, Value& value) {
  std::string_view type;
  std::optional<std::string_view> dtype;
  shape_.clear();
  for (const JsonNode& member : record) {
    const std::string_view key = member.key;
    if (const std::optional<Statistic> statistic = ParseStatistic(key)) {
      value.statistics[*statistic] = NumberFromText(ToScalar(member));
    } else if (key == "type") {
      type = member.leaf.text;
    } else if (key == "dtype") {
      dtype = member.leaf.text;
    } else if (key == "shape") {
      if (!ReadShape(member)) return false;
    } else if (key == "requires_grad") {
      if (member.Is(JsonType::kBool)) value.requires_grad = member.leaf.integer != 0;
    } else if (key == "data_name") {
      value.file = run_.Keep(member.leaf.text);
      saw_file_ = saw_file_ || !value.file.empty();
    } else if (key == "md5") {
      value.checksum = run_.Keep(member.leaf.text);
      saw_checksum_ = true;
    } else if (key == "value" || key == "format" || key == "quantized" || key == "group_ranks") {
      value.scalar = ToScalar(member);
    }
  }
  value.signature = run_.Intern(dtype ? ValueKind::kTensor : ValueKind::kOther, type, dtype.value_or(""), shape_);
  return true;
}

Scalar EntryReader::ToScalar(const JsonNode& node) {
  if (node.kind == JsonNode::Kind::kLeaf) {
    const Scalar scalar = LeafScalar(node.leaf);
    return scalar.HasText() ? Scalar::Text(run_.Keep(scalar.text()), scalar.type()) : scalar;
  }
  std::string text;
  AppendRepr(text, node);
  return Scalar::Text(run_.Keep(text), node.IsObject() ? Scalar::Type::kDict : Scalar::Type::kList);
}

bool EntryReader::ReadShape(const JsonNode& node) {
  shape_.clear();
  for (const JsonNode& axis : node) shape_.push_back(AxisLength(axis));
  return CountElements(shape_).has_value();
}

}  // namespace opdiff
