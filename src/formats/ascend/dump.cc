// A dump is a u64 length, a header of that length, and then the payloads of inputs, outputs, buffers and workspaces,
// without gaps. A payload may be longer than its tensor. Version 1 is a bare header, with the payloads inside it.
#include "formats/ascend/dump.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "formats/ascend/dump_header.h"
#include "formats/byte_range.h"
#include "tensor/derived.h"

namespace opdiff::ascend {
namespace {

constexpr uint64_t kPrefixBytes = sizeof(uint64_t);

// The index of a name is its number in a header.
// clang-format off
constexpr std::string_view kDTypeNames[] = {
    "undefined", "float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint32",
    "uint64", "bool", "float64", "string", "dual_sub_int8", "dual_sub_uint8", "complex64", "complex128", "qint8",
    "qint16", "qint32", "quint8", "quint16", "resource", "string_ref", "dual", "variant", "bfloat16", "int4", "uint1",
    "int2", "uint2", "complex32", "hifloat8", "float8_e5m2", "float8_e4m3fn", "float8_e8m0", "float6_e3m2",
    "float6_e2m3", "float4_e2m1", "float4_e1m2", "hifloat4", "hifloat4_scale"};
// clang-format on

std::optional<DType> DTypeNamed(std::string_view name) {
  if (name == "undefined") return DType::kInt8;
  if (name == "resource") return DType::kInt64;
  if (name == "uint1") return DType::kUInt8;
  if (name == "float8_e8m0") return DType::kFloat8E8M0FNU;
  return ParseDType(name);
}

bool IsPackedBits(const DumpTensor& tensor) { return tensor.dtype_name == "uint1"; }

std::string FindProblem(const DumpTensor& tensor, uint64_t file_bytes) {
  if (tensor.is_null) {
    return Format("{}: has a null address, so the device wrote none of its bytes; check that the operator is given it",
                  tensor.name);
  }
  if (!tensor.dtype) {
    return Format(
        "{}: is of {}, which opdiff cannot decode; dump it after a cast to another type", tensor.name,
        tensor.dtype_name.starts_with("dtype") ? "the unknown " + tensor.dtype_name : "type " + tensor.dtype_name);
  }
  const std::optional<uint64_t> elements = CountElements(tensor.shape);
  if (!elements) {
    return Format("{}: claims the impossible shape {}; the file is damaged, so copy or write it again", tensor.name,
                  ShapeText(tensor.shape));
  }
  const uint64_t needed_bytes = IsPackedBits(tensor) ? (*elements + 7) / 8 : *elements * SizeOf(*tensor.dtype);
  if (needed_bytes > tensor.payload.size_bytes) {
    return Format("{}: a {} tensor of shape {} needs {} bytes, but the header gives it {}; dump it again", tensor.name,
                  tensor.dtype_name, ShapeText(tensor.shape), needed_bytes, tensor.payload.size_bytes);
  }
  if (needed_bytes > file_bytes - std::min(file_bytes, tensor.payload.offset_bytes)) {
    return Format("{}: truncated at byte {}: its {} bytes should start at byte {}; copy or write the file again",
                  tensor.name, file_bytes, needed_bytes, tensor.payload.offset_bytes);
  }
  return "";
}

void Judge(const std::string& path, uint64_t file_bytes, DumpTensor& tensor) {
  if (tensor.dtype_name == "undefined") tensor.shape = {static_cast<int64_t>(tensor.payload.size_bytes)};
  tensor.problem = FindProblem(tensor, file_bytes);
  if (!tensor.problem.empty()) return;
  const StridedLayout layout{*tensor.dtype, tensor.shape, {}, tensor.payload.offset_bytes};
  tensor.open = [path, layout, packed = IsPackedBits(tensor)](bool keep_open) {
    auto file = std::make_shared<File>(path);
    if (!keep_open) file->Release();
    if (!packed) return MakeStridedTensor(std::move(file), layout);
    StridedLayout bytes = layout;
    bytes.shape = {static_cast<int64_t>((*CountElements(layout.shape) + 7) / 8)};
    return UnpackedBits(MakeStridedTensor(std::move(file), bytes), layout.shape);
  };
}

// Gives each payload its offset, and returns where the last one ends.
uint64_t PlacePayloads(Dump& dump, uint64_t offset_bytes) {
  const auto place = [&](Payload& payload) {
    payload.offset_bytes = offset_bytes;
    offset_bytes = CheckedMulAdd(offset_bytes, 1, payload.size_bytes).value_or(UINT64_MAX);
  };
  for (std::vector<DumpTensor>* tensors : {&dump.inputs, &dump.outputs}) {
    for (DumpTensor& tensor : *tensors) {
      if (!tensor.is_null) place(tensor.payload);
    }
  }
  std::for_each(dump.buffers.begin(), dump.buffers.end(), place);
  std::for_each(dump.workspaces.begin(), dump.workspaces.end(), place);
  return offset_bytes;
}

// A device writes no bytes for a null address, but leaves the size in the header. Some writers give no address at all,
// so a 0 means null only beside a true address, and in a file that is too short for all its sizes.
void MarkNullTensors(Dump& dump) {
  const auto has_address = [](const DumpTensor& tensor) { return tensor.address != 0; };
  if (std::ranges::none_of(dump.inputs, has_address) && std::ranges::none_of(dump.outputs, has_address)) return;
  for (std::vector<DumpTensor>* tensors : {&dump.inputs, &dump.outputs}) {
    for (DumpTensor& tensor : *tensors) tensor.is_null = tensor.address == 0 && tensor.payload.size_bytes > 0;
  }
}

void ReadHeader(const std::shared_ptr<const File>& file, Dump& dump) {
  const uint64_t file_bytes = file->size_bytes();
  if (file_bytes == 0) Fail("{}: is empty (0 bytes); copy or write it again", file->name());
  uint64_t header_bytes = 0;
  file->Read(0, std::min(file_bytes, kPrefixBytes), &header_bytes);
  if (file_bytes < kPrefixBytes) {
    Fail("{}: truncated at byte {}, before its header; copy or write it again", file->name(), file_bytes);
  }
  // No message starts with bytes that make so small a number.
  if (header_bytes > kMaxHeaderBytes) {
    try {
      dump.variant = DumpVariant::kVersion1;
      ReadVersion1(file, dump);
      if (!dump.inputs.empty() || !dump.outputs.empty()) return;
    } catch (const Error&) {
      if (!dump.inputs.empty() || !dump.outputs.empty()) throw;
    }
    Fail(
        "{}: is not an operator dump, or is cut or damaged: it claims a header of {} bytes, but has {} in all; copy "
        "or write it again",
        file->name(), header_bytes, file_bytes);
  }
  if (header_bytes > file_bytes - kPrefixBytes) {
    Fail("{}: truncated at byte {}, within its header of {} bytes; copy or write it again", file->name(), file_bytes,
         header_bytes);
  }
  const std::string header = file->ReadString(kPrefixBytes, header_bytes);
  if (header.size() >= sizeof(kNanoMagic) && LoadUnaligned<uint32_t>(header.data()) == kNanoMagic) {
    dump.variant = DumpVariant::kNano;
    ReadNanoHeader(*file, header, dump);
  } else {
    ReadProtobufHeader(*file, header, dump);
  }
  const uint64_t end_bytes = PlacePayloads(dump, kPrefixBytes + header_bytes);
  if (end_bytes > file_bytes && dump.variant == DumpVariant::kVersion2) {
    MarkNullTensors(dump);
    PlacePayloads(dump, kPrefixBytes + header_bytes);
  }
}

}  // namespace

void SetDType(DumpTensor& tensor, int64_t number) {
  const bool known = static_cast<uint64_t>(number) < std::size(kDTypeNames);
  tensor.dtype_name = known ? std::string(kDTypeNames[number]) : Format("dtype {}", number);
  tensor.dtype = DTypeNamed(tensor.dtype_name);
}

void SetLayout(DumpTensor& tensor, uint64_t format) {
  tensor.layout = static_cast<Layout>(format & 0xff);
  if (tensor.groups == 0) tensor.groups = format >> 8 & 0xffff;
}

void CheckItemCount(const ByteSource& file, size_t count) {
  if (count >= kMaxDumpTensors) FailDamaged(file, Format("its header lists more than {} tensors", kMaxDumpTensors));
}

TensorPtr DumpTensor::Open() const {
  if (!problem.empty()) throw Error(problem);
  return open(true);
}

Dump ReadDump(const Path& path) {
  const auto file = std::make_shared<const File>(path.native());
  Dump dump{.path = path.native(), .file_bytes = file->size_bytes()};
  ReadHeader(file, dump);
  for (std::vector<DumpTensor>* tensors : {&dump.inputs, &dump.outputs}) {
    for (size_t i = 0; i < tensors->size(); ++i) {
      (*tensors)[i].name = Format("{}: {} {}", dump.path, tensors == &dump.inputs ? "input" : "output", i);
      Judge(dump.path, dump.file_bytes, (*tensors)[i]);
    }
  }
  return dump;
}

bool LooksLikeDump(const Path& path) {
  try {
    const Dump dump = ReadDump(path);
    const auto sound = [&](const DumpTensor& tensor) {
      return dump.variant != DumpVariant::kVersion1 || tensor.problem.empty();
    };
    return std::any_of(dump.inputs.begin(), dump.inputs.end(), sound) ||
           std::any_of(dump.outputs.begin(), dump.outputs.end(), sound);
  } catch (const Error&) {
    return false;
  }
}

void SetStoredShape(const Dump& dump, DumpTensor& tensor, Shape shape) {
  tensor.shape = std::move(shape);
  Judge(dump.path, dump.file_bytes, tensor);
}

}  // namespace opdiff::ascend
