// The header is a protobuf message, of which we read these fields:
//   dump:    3 outputs, 4 inputs, 5 buffers, 6 operator's name, 7 attributes (1 name, 2 value), 8 workspaces
//   output:  1 dtype, 2 format, 3 shape, 5 data, 6 size, 7 original shape, 8 groups, 9 address
//   input:   the same, but one lower from data on
//   buffer and workspace: 2 data, 3 size
//   shape:   1 axes, packed or not
// Version 1 keeps each payload in `data`, and later versions put it after the header.
#include <protozero/pbf_reader.hpp>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/ascend/dump_header.h"
#include "formats/ascend/field_keys.h"
#include "formats/byte_cursor.h"

namespace opdiff::ascend {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr uint32_t kOutputs = 3;
constexpr uint32_t kInputs = 4;
constexpr uint32_t kBuffers = 5;
constexpr uint32_t kOpName = 6;
constexpr uint32_t kAttributes = 7;
constexpr uint32_t kWorkspaces = 8;

// One axis beyond the limit is kept, so that the shape is refused.
Shape ReadShape(pbf_reader message) {
  Shape shape;
  const auto add = [&](int64_t size) {
    if (shape.size() <= kMaxAxes) shape.push_back(size);
  };
  while (message.next()) {
    if (message.tag_and_type() == Varint(1)) {
      add(message.get_int64());
    } else if (message.tag_and_type() == Nested(1)) {
      for (const int64_t size : message.get_packed_int64()) add(size);
    } else {
      message.skip();
    }
  }
  return shape;
}

uint32_t DataField(uint32_t list) { return list == kOutputs ? 5 : list == kInputs ? 4 : 2; }

DumpTensor ReadTensor(pbf_reader message, uint32_t data) {
  DumpTensor tensor;
  int64_t dtype = 0;
  uint64_t format = 0;
  while (message.next()) {
    const uint32_t key = message.tag_and_type();
    if (key == Varint(1)) {
      dtype = message.get_int64();
    } else if (key == Varint(2)) {
      format = message.get_uint64();
    } else if (key == Nested(3)) {
      tensor.shape = ReadShape(message.get_message());
    } else if (key == Varint(data + 1)) {
      tensor.payload.size_bytes = message.get_uint64();
    } else if (key == Nested(data + 2)) {
      tensor.original_shape = ReadShape(message.get_message());
    } else if (key == Varint(data + 3)) {
      tensor.groups = static_cast<uint32_t>(std::max(message.get_int32(), 0));
    } else if (key == Varint(data + 4)) {
      tensor.address = message.get_uint64();
    } else {
      message.skip();
    }
  }
  SetDType(tensor, dtype);
  SetLayout(tensor, format);
  return tensor;
}

Payload ReadSize(pbf_reader message) {
  Payload payload;
  while (message.next(3, pbf_wire_type::varint)) payload.size_bytes = message.get_uint64();
  return payload;
}

DumpAttribute ReadAttribute(pbf_reader message) {
  DumpAttribute attribute;
  while (message.next()) {
    if (message.tag_and_type() == Nested(1) || message.tag_and_type() == Nested(2)) {
      std::string& text = message.tag() == 1 ? attribute.name : attribute.value;
      text = message.get_string();
    } else {
      message.skip();
    }
  }
  return attribute;
}

bool HasPayload(uint32_t field) {
  return field == kOutputs || field == kInputs || field == kBuffers || field == kWorkspaces;
}

// Reads one length-delimited field of the dump. Gives its payload, if it has one.
Payload* AddField(const ByteSource& file, uint32_t field, std::string_view bytes, Dump& dump) {
  CheckItemCount(file, dump.inputs.size() + dump.outputs.size() + dump.buffers.size() + dump.workspaces.size() +
                           dump.attributes.size());
  const pbf_reader message(bytes.data(), bytes.size());
  if (field == kOpName) dump.op_name = bytes;
  if (field == kAttributes) dump.attributes.push_back(ReadAttribute(message));
  if (field == kOutputs || field == kInputs) {
    return &(field == kOutputs ? dump.outputs : dump.inputs)
                .emplace_back(ReadTensor(message, DataField(field)))
                .payload;
  }
  if (!HasPayload(field)) return nullptr;
  return &(field == kBuffers ? dump.buffers : dump.workspaces).emplace_back(ReadSize(message));
}

// Walks a message in a file. protozero needs its bytes in memory, and these may be gigabytes.
class Version1Reader {
 public:
  Version1Reader(const std::shared_ptr<const ByteSource>& file, Dump& dump)
      : range_(WholeOf(file)), cursor_(range_), dump_(dump) {}

  void Read() {
    while (!cursor_.AtEnd()) {
      const Field field = Next();
      if (!field.has_bytes) continue;
      if (HasPayload(field.number)) {
        ReadWithoutData(field);
      } else {
        AddField(*range_.source, field.number, Take(field.start_bytes, field.size_bytes), dump_);
        cursor_.Skip(field.size_bytes);
      }
    }
  }

 private:
  struct Field {
    uint32_t number = 0;
    bool has_bytes = false;
    uint64_t start_bytes = 0;
    uint64_t size_bytes = 0;
  };

  // Leaves the cursor after a number, or at the start of bytes. A dump has no other kind of field.
  Field Next() {
    const uint64_t key = cursor_.Varint();
    const auto type = static_cast<pbf_wire_type>(key & 7);
    const bool has_bytes = type == pbf_wire_type::length_delimited;
    if (key < 8 || key > UINT8_MAX || (!has_bytes && type != pbf_wire_type::varint)) {
      throw protozero::invalid_tag_exception();
    }
    const uint64_t value = cursor_.Varint();
    if (has_bytes && value > UINT64_MAX / 2) throw protozero::invalid_length_exception();
    return {static_cast<uint32_t>(key >> 3), has_bytes, cursor_.offset(), has_bytes ? value : 0};
  }

  std::string Take(uint64_t offset_bytes, uint64_t size_bytes) {
    taken_bytes_ += size_bytes;
    if (taken_bytes_ > kMaxHeaderBytes) throw protozero::invalid_length_exception();
    return range_.source->ReadString(offset_bytes, size_bytes);
  }

  // A file that ends within the data keeps this tensor, as a cut one, and those before it.
  void ReadWithoutData(const Field& item) {
    const uint64_t end = std::min(item.start_bytes + item.size_bytes, range_.size_bytes);
    std::string rest;
    Payload data;
    while (cursor_.offset() < end) {
      const uint64_t start = cursor_.offset();
      const Field field = Next();
      if (field.has_bytes && field.number == DataField(item.number)) {
        data = {field.start_bytes, field.size_bytes};
        cursor_.Skip(std::min(field.size_bytes, range_.size_bytes - field.start_bytes));
      } else {
        cursor_.Skip(field.size_bytes);
        rest += Take(start, cursor_.offset() - start);
      }
    }
    if (cursor_.offset() > end) throw protozero::end_of_buffer_exception();
    const bool cut_in_data = data.offset_bytes + data.size_bytes > range_.size_bytes;
    if (!cut_in_data) range_.source->Require(item.start_bytes, item.size_bytes);
    *AddField(*range_.source, item.number, rest, dump_) = data;
  }

  ByteRange range_;
  ByteCursor cursor_;
  Dump& dump_;
  uint64_t taken_bytes_ = 0;
};

}  // namespace

void ReadProtobufHeader(const ByteSource& file, std::string_view header, Dump& dump) {
  try {
    for (pbf_reader message(header.data(), header.size()); message.next();) {
      if (message.wire_type() != pbf_wire_type::length_delimited) {
        message.skip();
        continue;
      }
      const uint32_t field = message.tag();
      const protozero::data_view bytes = message.get_view();
      AddField(file, field, {bytes.data(), bytes.size()}, dump);
    }
  } catch (const protozero::exception&) {
    FailDamaged(file, Format("its header of {} bytes is not that of an operator dump", header.size()));
  }
}

void ReadVersion1(const std::shared_ptr<const ByteSource>& file, Dump& dump) {
  try {
    Version1Reader(file, dump).Read();
  } catch (const protozero::exception&) {
    FailDamaged(*file, "it is not an operator dump of version 1 either");
  }
}

}  // namespace opdiff::ascend
