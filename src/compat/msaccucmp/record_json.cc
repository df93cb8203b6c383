#include "compat/msaccucmp/record_json.h"

#include "base/format.h"

namespace opdiff::msaccucmp {
namespace {

using Items = std::vector<std::string>;

// As Python's json.dump with an indent of 4.
std::string Block(std::string_view brackets, const Items& items) {
  std::string text(1, brackets[0]);
  for (const std::string& item : items) {
    text += text.size() > 1 ? "," : "";
    for (const char c : '\n' + item) c == '\n' ? text += "\n    " : text += c;
  }
  return text + '\n' + brackets[1];
}

template <typename Value>
std::string Member(std::string_view key, const Value& value) {
  return Format("\"{}\": {}", key, value);
}

std::string Hex(uint64_t value) { return Format("\"{:#x}\"", value); }

std::string UnitJson(const ascend::OverflowUnit& unit) {
  Items members;
  for (const ascend::RecordField& field : unit.fields) {
    Items values;
    for (const uint64_t value : field.values) values.push_back(field.is_address ? Hex(value) : std::to_string(value));
    members.push_back(Member(field.name, values.size() == 1 ? values[0] : Block("[]", values)));
  }
  return Block("{}", members);
}

}  // namespace

std::string RecordJson(const ascend::OverflowRecord& record) {
  if (const auto& header = record.header) {
    const ascend::OverflowUnit& unit = record.units[0];
    const Items list = {Member("valid", header->valid), Member("acc_type", '"' + unit.name + '"'),
                        Member("rsv", header->reserved), Member("data_len", header->size_bytes),
                        Member("data", UnitJson(unit))};
    return Block("{}", {Member("magic", Hex(header->magic)), Member("version", header->version),
                        Member("acc_list", Block("{}", list))});
  }
  Items units;
  for (const ascend::OverflowUnit& unit : record.units) units.push_back(Member(unit.name, UnitJson(unit)));
  return Block("{}", units);
}

}  // namespace opdiff::msaccucmp
