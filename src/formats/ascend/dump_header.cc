// The usual header is a protobuf message, of which we read these fields:
//   dump:    3 outputs, 4 inputs, 5 buffers, 6 operator's name, 7 attributes (1 name, 2 value), 8 workspaces
//   output:  1 dtype, 2 format, 3 shape, 5 data, 6 size, 7 original shape, 8 groups, 9 address
//   input:   the same, but one lower from data on
//   buffer and workspace: 2 data, 3 size
//   shape:   1 axes, packed or not
// Version 1 keeps each payload in `data`, and later versions put it after the header.

#include "formats/ascend/dump_header.h"

#include <protozero/pbf_reader.hpp>

#include "base/format.h"
#include "base/limits.h"
#include "formats/byte_range.h"
#include "formats/protobuf.h"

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
  ForEachField(message, [&](uint32_t key, pbf_reader& field) {
    if (key == Varint(1)) add(field.get_int64());
    if (key == Nested(1)) {
      for (const int64_t size : field.get_packed_int64()) add(size);
    }
  });
  return shape;
}

uint32_t DataField(uint32_t list) { return list == kOutputs ? 5 : list == kInputs ? 4 : 2; }

DumpTensor ReadTensor(pbf_reader message, uint32_t data) {
  DumpTensor tensor;
  int64_t dtype = 0;
  uint64_t format = 0;
  ForEachField(message, [&](uint32_t key, pbf_reader& field) {
    if (key == Varint(1)) dtype = field.get_int64();
    if (key == Varint(2)) format = field.get_uint64();
    if (key == Nested(3)) tensor.shape = ReadShape(field.get_message());
    if (key == Varint(data + 1)) tensor.payload.size_bytes = field.get_uint64();
    if (key == Nested(data + 2)) tensor.original_shape = ReadShape(field.get_message());
    if (key == Varint(data + 3)) tensor.groups = static_cast<uint32_t>(std::max(field.get_int32(), 0));
    if (key == Varint(data + 4)) tensor.address = field.get_uint64();
  });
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
  ForEachField(message, [&](uint32_t key, pbf_reader& field) {
    if (key == Nested(1)) attribute.name = field.get_string();
    if (key == Nested(2)) attribute.value = field.get_string();
  });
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

// The header of a nano device is packed, not protobuf. A record is a u32 tag, a u32 length and that many bytes.
//   header:  u32 magic, u32 version, records: 4 inputs and 5 outputs, each a u32 count and that many tensors
//   tensor:  i32 dtype, format, address type; for an output 3 more i32; u64 address, offset, size; u32 length of its
//            records: 0 shape and 1 original shape, as u64s, and 2 a name

class Fields {
 public:
  Fields(const ByteSource& file, std::string_view bytes) : file_(file), bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  template <typename T>
  T Next() {
    return LoadUnaligned<T>(Take(sizeof(T)).data());
  }
  // What follows a u32 length.
  Fields Body() { return {file_, Take(Next<uint32_t>())}; }

  std::string_view Take(size_t count) {
    if (count > bytes_.size()) {
      FailDamaged(file_, Format("a field of its nano header needs {} bytes, but has {}", count, bytes_.size()));
    }
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

 private:
  const ByteSource& file_;
  std::string_view bytes_;
};

DumpTensor ReadNanoTensor(Fields& fields, bool is_output) {
  DumpTensor tensor;
  SetAclDType(tensor, fields.Next<int32_t>());
  SetLayout(tensor, fields.Next<uint32_t>());
  fields.Take((is_output ? 4 : 1) * sizeof(int32_t));
  tensor.address = fields.Next<uint64_t>();
  fields.Take(sizeof(uint64_t));
  tensor.payload.size_bytes = fields.Next<uint64_t>();
  for (Fields records = fields.Body(); !records.empty();) {
    const auto tag = records.Next<uint32_t>();
    Fields body = records.Body();
    if (tag > 1) continue;
    Shape& shape = tag == 0 ? tensor.shape : tensor.original_shape;
    while (!body.empty() && shape.size() <= kMaxAxes) shape.push_back(body.Next<int64_t>());
  }
  return tensor;
}

}  // namespace

void ReadProtobufHeader(const ByteSource& file, std::string_view header, Dump& dump) {
  try {
    ForEachField(pbf_reader(header.data(), header.size()), [&](uint32_t key, pbf_reader& field) {
      const uint32_t tag = field.tag();
      if (key != Nested(tag)) return;
      const protozero::data_view bytes = field.get_view();
      AddField(file, tag, {bytes.data(), bytes.size()}, dump);
    });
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

void SetAclDType(DumpTensor& tensor, int64_t number) {
  // The protobuf header's number for each of AscendCL's; -1 where it has none.
  constexpr int8_t kNumbers[] = {1,  2,  3,  7,  4,  -1, 5,  6,  9,  8,  10, 12, 11, 13, 14,
                                 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, -1, 28,
                                 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42};
  if (static_cast<size_t>(number) < std::size(kNumbers) && kNumbers[number] >= 0) {
    SetDType(tensor, kNumbers[number]);
  } else {
    tensor.dtype_name = Format("dtype {}", number);
  }
}

void ReadNanoHeader(const ByteSource& file, std::string_view header, Dump& dump) {
  constexpr uint32_t kInputsTag = 4;
  constexpr uint32_t kOutputsTag = 5;
  Fields records(file, header);
  records.Take(2 * sizeof(uint32_t));
  while (!records.empty()) {
    const auto tag = records.Next<uint32_t>();
    Fields body = records.Body();
    if (tag != kInputsTag && tag != kOutputsTag) continue;
    std::vector<DumpTensor>& tensors = tag == kInputsTag ? dump.inputs : dump.outputs;
    for (auto count = body.Next<uint32_t>(); count > 0; --count) {
      CheckItemCount(file, tensors.size());
      tensors.push_back(ReadNanoTensor(body, tag == kOutputsTag));
    }
  }
}

}  // namespace opdiff::ascend
