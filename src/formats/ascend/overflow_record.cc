#include "formats/ascend/overflow_record.h"

#include <algorithm>
#include <initializer_list>

#include "base/format.h"
#include "formats/ascend/dump_header.h"

namespace opdiff::ascend {
namespace {

constexpr uint64_t kOlderBytes = 2048;

class RecordReader {
 public:
  RecordReader(const std::string& name, std::string bytes) : source_(name, std::move(bytes)) {}

  OverflowRecord Read() {
    OverflowRecord::Header header{};
    source_.Read(0, sizeof(header), &header);
    if (header.magic == kNanoMagic) return {header, {Newer(header)}};
    if (source_.size_bytes() != kOlderBytes) {
      Fail("{}: is not a record of an overflow in a form that opdiff knows; check that the file is whole",
           source_.name());
    }
    return {std::nullopt,
            {Older("DHA Atomic Add", 0, 512, {"status"}), Older("L2 Atomic Add", 128, 768, {"status"}),
             Older("AI Core", 256, 1024, {"#kernel_code", "block_idx", "status"})}};
  }

 private:
  using Names = std::initializer_list<std::string_view>;

  // Each field is a u64. A '#' marks an address.
  void Add(OverflowUnit& unit, Names names) {
    for (const std::string_view name : names) {
      const bool is_address = name.starts_with('#');
      unit.fields.push_back({std::string(name.substr(is_address ? 1 : 0)), {Next()}, is_address});
    }
  }

  uint64_t Next() {
    uint64_t value = 0;
    source_.Read(offset_bytes_, sizeof(value), &value);
    offset_bytes_ += sizeof(value);
    return value;
  }

  OverflowUnit Older(std::string name, uint64_t task_offset_bytes, uint64_t status_offset_bytes, Names status) {
    OverflowUnit unit{std::move(name)};
    offset_bytes_ = task_offset_bytes;
    Add(unit, {"model_id", "stream_id", "task_id", "task_type", "#pc_start", "#para_base"});
    offset_bytes_ = status_offset_bytes;
    Add(unit, status);
    return unit;
  }

  OverflowUnit Newer(const OverflowRecord::Header& header) {
    constexpr std::string_view kUnits[] = {"AIC", "AIV", "AICPU", "SDMA"};
    if (header.unit_type >= std::size(kUnits)) {
      Fail("{}: is a record of the unknown unit {}; check that the file is whole", source_.name(), header.unit_type);
    }
    OverflowUnit unit{std::string(kUnits[header.unit_type])};
    offset_bytes_ = sizeof(header);
    Add(unit, {"model_id", "stream_id", "task_id", "task_type", "context_id"});
    if (unit.name == "AICPU") {
      Add(unit, {"cpu_id", "thread_id", "status"});
    } else if (unit.name == "SDMA") {
      Add(unit, {"thread_id", "#src_addr", "#dst_addr", "channel_id", "status"});
    } else {
      Add(unit, {"thread_id", "#pc_start", "#para_base", "core_id", "block_id", "status"});
      for (int more = header.version == 1 ? 3 : 0; more > 0; --more) unit.fields.back().values.push_back(Next());
    }
    return unit;
  }

  MemorySource source_;
  uint64_t offset_bytes_ = 0;
};

}  // namespace

uint64_t OverflowUnit::Get(std::string_view field) const {
  const auto found = std::ranges::find(fields, field, &RecordField::name);
  return found == fields.end() ? 0 : found->values[0];
}

bool OverflowUnit::overflowed() const {
  return std::ranges::any_of(status().values, [](uint64_t value) { return value != 0; });
}

OverflowRecord ReadOverflowRecord(const Dump& dump, size_t output) {
  const DumpTensor& tensor = dump.outputs[output];
  // One byte more than the older form shows that this is not one.
  const uint64_t size_bytes = std::min(tensor.payload.size_bytes, kOlderBytes + 1);
  return RecordReader(tensor.name, File(dump.path).ReadString(tensor.payload.offset_bytes, size_bytes)).Read();
}

}  // namespace opdiff::ascend
