#pragma once

#include <string>
#include <vector>

#include "formats/ascend/dump.h"

// What a device writes, as an output of the operator Opdebug, when one of its units overflows.
namespace opdiff::ascend {

struct RecordField {
  std::string name;
  std::vector<uint64_t> values;  // One, but for the status of a newer core.
  bool is_address = false;
};

struct OverflowUnit {
  std::string name;  // Such as "AI Core" or "AIV".
  std::vector<RecordField> fields;

  // The field's first value, or 0.
  uint64_t Get(std::string_view field) const;
  // The last field.
  const RecordField& status() const { return fields.back(); }
  bool overflowed() const;
};

// The older form tells of three units, and has no header. The newer tells of one.
struct OverflowRecord {
  struct Header {
    uint32_t magic, version, valid, unit_type, reserved, size_bytes;
  };

  std::optional<Header> header;
  std::vector<OverflowUnit> units;
};

// Throws Error if the output holds no such record.
OverflowRecord ReadOverflowRecord(const Dump& dump, size_t output);

}  // namespace opdiff::ascend
