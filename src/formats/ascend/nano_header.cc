// The header of a nano device is packed, not protobuf. A record is a u32 tag, a u32 length and that many bytes.
//   header:  u32 magic, u32 version, records: 4 inputs and 5 outputs, each a u32 count and that many tensors
//   tensor:  i32 dtype, format, address type; for an output 3 more i32; u64 address, offset, size; u32 length of its
//            records: 0 shape and 1 original shape, as u64s, and 2 a name
#include "base/fail.h"
#include "base/limits.h"
#include "formats/ascend/dump_header.h"
#include "formats/byte_range.h"

namespace opdiff::ascend {
namespace {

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

DumpTensor ReadTensor(Fields& fields, bool is_output) {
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
  constexpr uint32_t kInputs = 4;
  constexpr uint32_t kOutputs = 5;
  Fields records(file, header);
  records.Take(2 * sizeof(uint32_t));
  while (!records.empty()) {
    const auto tag = records.Next<uint32_t>();
    Fields body = records.Body();
    if (tag != kInputs && tag != kOutputs) continue;
    std::vector<DumpTensor>& tensors = tag == kInputs ? dump.inputs : dump.outputs;
    for (auto count = body.Next<uint32_t>(); count > 0; --count) {
      CheckItemCount(file, tensors.size());
      tensors.push_back(ReadTensor(body, tag == kOutputs));
    }
  }
}

}  // namespace opdiff::ascend
