#include "formats/tensors/torch_tensor.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/byte_range.h"
#include "formats/tensors/pickled_arrays.h"
#include "tensor/derived.h"
#include "tensor/sparse.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

struct StorageClass {
  std::string_view name;
  DType dtype;
  std::string_view quantized_dtype;
};

constexpr StorageClass kClasses[] = {
    {"FloatStorage", DType::kFloat32},
    {"BFloat16Storage", DType::kBFloat16},
    {"HalfStorage", DType::kFloat16},
    {"DoubleStorage", DType::kFloat64},
    {"LongStorage", DType::kInt64},
    {"IntStorage", DType::kInt32},
    {"ShortStorage", DType::kInt16},
    {"CharStorage", DType::kInt8},
    {"ByteStorage", DType::kUInt8},
    {"BoolStorage", DType::kBool},
    {"ComplexFloatStorage", DType::kComplex64},
    {"ComplexDoubleStorage", DType::kComplex128},
    {"UntypedStorage", DType::kUInt8},
    {"QInt8Storage", DType::kInt8, "qint8"},
    {"QUInt8Storage", DType::kUInt8, "quint8"},
    {"QInt32Storage", DType::kInt32, "qint32"},
};

ByteRange SkipPickle(const ByteRange& range) { return Pickle(range).Rest(); }

constexpr std::string_view kRebuildV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildV3 = "torch._utils._rebuild_tensor_v3";
// PyTorch has two flags, and torch_npu adds about five.
constexpr size_t kMaxMetadataItems = 128;

constexpr std::pair<std::string_view, std::string_view> kDeclined[] = {
    {"torch._utils._rebuild_meta_tensor_no_storage", "a meta tensor, which has no values"},
    {"torch._utils._rebuild_wrapper_subclass", "a tensor subclass that wraps other tensors"},
    {"torch._utils._rebuild_nested_tensor", "a nested tensor"},
};

struct Call {
  std::string_view function;
  const PickleValue* arguments;
};

// Parameters, subclasses and the tensors of devices without storages (XLA, MTIA) wrap a plain tensor. Their classes and
// attributes do not change its values.
Call Unwrap(Call call) {
  for (size_t depth = 0; depth < kMaxNesting; ++depth) {
    const PickleValue& first = (*call.arguments)[0];
    if (call.function == "torch._tensor._rebuild_from_type_v2" || call.function == "torch._tensor._rebuild_from_type") {
      call = {first.text, &(*call.arguments)[2]};
    } else if (first.kind == Kind::kCall && (call.function.starts_with("torch._utils._rebuild_parameter") ||
                                             call.function == "torch.nn.parameter.Parameter" ||
                                             call.function == "torch._utils._rebuild_device_tensor_from_cpu_tensor")) {
      call = {first.text, first.arguments};
    } else {
      break;
    }
  }
  return call;
}

bool HasFlag(const PickleValue& metadata, std::string_view name) {
  for (size_t i = 0; i < metadata.items.size(); i += 2) {
    if (metadata[i].text == name) return metadata[i + 1].integer != 0;
  }
  return false;
}

template <typename T>
TensorPtr Constant(DType dtype, T value, const Shape& shape) {
  auto bytes = std::make_shared<MemorySource>("memory", std::string(reinterpret_cast<char*>(&value), sizeof(T)));
  return MakeStridedTensor(std::move(bytes), {dtype, shape, std::vector<int64_t>(shape.size(), 0)});
}

// Earlier versions saved such a device's tensor as (array, dtype, ...). NumPy has no bfloat16, so they widened that.
std::optional<PickledItem> FromNumpy(const PickleValue& arguments, PickleBytes& bytes) {
  std::optional<PickledItem> item = RebuildArray(arguments[0], bytes);
  if (!item || !item->tensor || item->tensor->dtype() != DType::kFloat32 ||
      ParseDType(arguments[1].text) != DType::kBFloat16)
    return item;
  const auto upper_halves = [wide = item->tensor](uint64_t first, size_t count, std::byte* out) {
    std::vector<std::byte> floats(4 * count);
    wide->Read(first, count, floats.data());
    for (size_t i = 0; i < count; ++i) std::memcpy(out + 2 * i, &floats[4 * i + 2], 2);
  };
  return PickledItem{Computed(DType::kBFloat16, item->tensor->shape(), item->tensor->access(), upper_halves)};
}

std::optional<SparseLayout> ParseSparseLayout(std::string_view name) {
  if (name == "torch.sparse_coo") return SparseLayout::kCoordinates;
  if (name == "torch.sparse_csr") return SparseLayout::kCompressedRows;
  if (name == "torch.sparse_csc") return SparseLayout::kCompressedColumns;
  return std::nullopt;
}

// Nothing unless `value` is the persistent id of a storage.
std::optional<StorageId> ParseStorageId(const PickleValue& value) {
  if (value.kind != PickleKind::kPersistentId || value.argument(0).text != "storage") return std::nullopt;
  StorageId id{.key = value.argument(2).text, .class_name = value.argument(1).text};
  // Old files name the module of a device, as in torch.cuda.FloatStorage.
  const std::string_view name = id.class_name.substr(id.class_name.rfind('.') + 1);
  for (const StorageClass& known : kClasses) {
    if (known.name != name) continue;
    id.dtype = known.dtype;
    id.quantized_dtype = known.quantized_dtype;
    break;
  }
  return id;
}

}  // namespace

std::optional<std::string_view> StorageClassName(DType dtype) {
  for (const StorageClass& known : kClasses) {
    if (known.dtype == dtype) return known.name;
  }
  return std::nullopt;
}

void FailMissingStorage(const ByteSource& source, std::string_view key) {
  FailDamaged(source, Format("the storage data/{} of a tensor is missing", Printable(key, 100)));
}

bool IsLegacyMagic(const Pickle& pickle) {
  return pickle.root().Is(PickleKind::kBigInteger, "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

LegacyTorchFile::LegacyTorchFile(const ByteRange& after_magic) : object_(SkipPickle(SkipPickle(after_magic))) {
  const ByteSource& source = *after_magic.source;
  std::map<std::string_view, StorageId> ids;
  for (const PickleValue* value : object_.persistent_ids()) {
    if (const auto id = ParseStorageId(*value)) ids.emplace(id->key, *id);
  }

  const Pickle keys(object_.Rest());
  const ByteRange data = keys.Rest();
  ByteCursor cursor(data);
  for (const PickleValue* key : keys.root().items) {
    const auto found = ids.find(key->text);
    if (found == ids.end()) FailDamaged(source, Format("no tensor uses the storage at byte {}", cursor.offset()));
    const StorageId& id = found->second;
    // Without the size of its elements, the storages after this one cannot be found either.
    if (!id.dtype) {
      Fail("{}: holds a storage of the unknown class {}; save it in PyTorch's zip format", source.name(),
           Printable(id.class_name, 100));
    }
    const uint64_t size_bytes = CheckedMulAdd(cursor.Little(8), SizeOf(*id.dtype), 0).value_or(UINT64_MAX);
    storages_[id.key] = {data.source, cursor.offset(), size_bytes};
    cursor.Skip(size_bytes);
  }
  rest_ = After(data, cursor.offset() - data.offset_bytes);
}

ByteRange LegacyTorchFile::Storage(std::string_view key) const {
  const auto found = storages_.find(key);
  if (found == storages_.end()) FailMissingStorage(*object_.range().source, key);
  return found->second;
}

TensorRebuilder::TensorRebuilder(const Pickle& pickle, const Storages& storages, PickleBytes& bytes)
    : source_(*pickle.range().source),
      storages_(storages),
      bytes_(bytes),
      shares_(pickle, [this](const PickleValue& local) { return Rebuild(local).value_or(PickledItem()).tensor; }),
      sparse_numbers_left_(kMaxFileSparseNumbers.Of(storages.file_bytes)) {}

void TensorRebuilder::Reject(std::string_view what) const {
  FailDamaged(source_, Format("its pickle describes a tensor with {}", what));
}

std::optional<PickledItem> TensorRebuilder::Rebuild(const PickleValue& call) {
  if (TensorPtr share = shares_.Read(call)) return PickledItem{std::move(share)};
  const auto [function, pointer] = Unwrap({call.text, call.arguments});
  const PickleValue& arguments = *pointer;
  // torch_npu copies a tensor to the host before it saves it, so its last argument, the device's tiling, is moot.
  if (function == kRebuildV2 || function == "torch._utils._rebuild_tensor" ||
      function == "torch_npu.utils.storage._rebuild_npu_tensor") {
    return Strided(arguments, nullptr, arguments[6]);
  }
  if (function == kRebuildV3) return Strided(arguments, &arguments[6], arguments[7]);
  if (function == "torch._utils._rebuild_device_tensor_from_numpy") return FromNumpy(arguments, bytes_);
  if (function == "torch._utils._rebuild_qtensor") return Quantized(arguments);
  if (function == "torch._utils._rebuild_sparse_tensor") return Sparse(arguments);
  for (const auto& [declined, reason] : kDeclined) {
    if (function == declined) return PickledItem::Declined(std::string(reason));
  }
  if (Contains(function, "HiFloat8Tensor")) return PickledItem::Declined("a HiFloat8 tensor");
  return std::nullopt;
}

std::string StorageOf(const PickleValue& call) {
  const PickleValue& local = LocalTensorOf(call);
  const auto [function, arguments] = Unwrap({local.text, local.arguments});
  const auto id = function == kRebuildV2 || function == kRebuildV3 ? ParseStorageId((*arguments)[0]) : std::nullopt;
  if (!id) return Format("object {}", call.id);
  return Format("{} {} {}", Excerpt(id->key), (*arguments)[1].integer,
                ShapeText(AsIntegers((*arguments)[3]).value_or(Shape())));
}

TensorRebuilder::Storage TensorRebuilder::OpenStorage(const PickleValue& value) {
  if (value.Is(Kind::kCall, "torch.storage._load_from_bytes")) return OpenEmbeddedStorage(value);
  const auto id = ParseStorageId(value);
  if (!id) Reject("no storage");
  Storage storage{storages_.open(id->key), id->dtype, id->quantized_dtype, storages_.big_endian};
  // Before PyTorch 0.4 a storage could be a part of another: (key, offset, size).
  if (const PickleValue& part = value.argument(5); part.kind != Kind::kNone && id->dtype) {
    const auto skipped = CheckedMulAdd(static_cast<uint64_t>(part[1].integer), SizeOf(*id->dtype), 0);
    if (!skipped || *skipped > storage.bytes.size_bytes) Reject("an impossible storage");
    storage.bytes.offset_bytes += *skipped;
    storage.bytes.size_bytes -= *skipped;
  }
  return storage;
}

// pickle.dump writes each storage as the bytes of a legacy file that holds just that storage.
TensorRebuilder::Storage TensorRebuilder::OpenEmbeddedStorage(const PickleValue& call) {
  const auto bytes = bytes_.Open(call.argument(0));
  if (!bytes) Reject("no storage");
  Storage& storage = embedded_[{bytes->source.get(), bytes->offset_bytes}];
  if (storage.bytes.source) return storage;
  const Pickle magic(*bytes);
  if (!IsLegacyMagic(magic)) Reject("a storage in an unknown format");
  const LegacyTorchFile file(magic.Rest());
  const auto id = ParseStorageId(file.object().root());
  if (!id) Reject("no storage");
  storage = {file.Storage(id->key), id->dtype, id->quantized_dtype};
  return storage;
}

std::optional<TensorRebuilder::View> TensorRebuilder::ReadView(const PickleValue& arguments,
                                                               const PickleValue* dtype_name) {
  Storage storage = OpenStorage(arguments[0]);
  const auto dtype = dtype_name != nullptr ? ParseDType(dtype_name->text) : storage.dtype;
  if (!dtype) return std::nullopt;
  const auto offset = CheckedMulAdd(static_cast<uint64_t>(arguments[1].integer), SizeOf(*dtype), 0);
  auto shape = AsIntegers(arguments[2]);
  auto strides = AsIntegers(arguments[3]);
  if (arguments[1].kind != Kind::kInteger || !offset) Reject("an impossible offset");
  if (!shape || !strides || shape->size() != strides->size()) Reject("an impossible shape or strides");
  const bool big_endian = storage.big_endian;
  return View{std::move(storage), {*dtype, std::move(*shape), std::move(*strides), *offset, big_endian}};
}

PickledItem TensorRebuilder::Strided(const PickleValue& arguments, const PickleValue* dtype_name,
                                     const PickleValue& metadata) {
  auto view = ReadView(arguments, dtype_name);
  if (!view) {
    const PickleValue& name = dtype_name != nullptr ? *dtype_name : arguments[0].argument(1);
    return PickledItem::Declined(Format("a tensor of the unsupported type {}", Excerpt(name.text)));
  }
  TensorPtr tensor = MakeTensorIn(view->storage.bytes, std::move(view->layout));
  if (metadata.items.size() > kMaxMetadataItems) Reject("too many flags");
  // PyTorch defers these two operations, so the stored signs are not the tensor's.
  if (HasFlag(metadata, "conj")) tensor = Conjugated(tensor);
  if (HasFlag(metadata, "neg")) tensor = Negated(tensor);
  return {std::move(tensor)};
}

TensorRebuilder::View TensorRebuilder::ReadPart(const PickleValue& call) {
  const bool names_dtype = call.Is(Kind::kCall, kRebuildV3);
  if (!names_dtype && !call.Is(Kind::kCall, kRebuildV2)) Reject("a part that is not a plain tensor");
  auto view = ReadView(*call.arguments, names_dtype ? &call.argument(6) : nullptr);
  if (!view) Reject("a part of an unknown type");
  return std::move(*view);
}

// A scale or zero point, as a tensor of the given shape that repeats it by strides of 0.
TensorPtr TensorRebuilder::Broadcast(const PickleValue& parameter, const Shape& shape, const PickleValue& axis) {
  // PyTorch rounds a single scale to float32 before it uses it.
  if (parameter.kind == Kind::kFloat) return Constant(DType::kFloat32, static_cast<float>(parameter.real), shape);
  if (parameter.kind == Kind::kInteger) return Constant(DType::kInt64, parameter.integer, shape);
  auto [storage, layout] = ReadPart(parameter);
  const auto channel_axis = static_cast<size_t>(axis.integer);
  if (axis.kind != Kind::kInteger || channel_axis >= shape.size() || layout.shape != Shape{shape[channel_axis]} ||
      IsComplex(layout.dtype)) {
    Reject("scales that do not fit its channels");
  }
  std::vector<int64_t> strides(shape.size(), 0);
  strides[channel_axis] = layout.strides[0];
  layout.shape = shape;
  layout.strides = std::move(strides);
  return MakeTensorIn(storage.bytes, std::move(layout));
}

// The fifth argument is (scheme, scale, zero point), and for a scale per channel also the axis.
PickledItem TensorRebuilder::Quantized(const PickleValue& arguments) {
  auto view = ReadView(arguments, nullptr);
  if (!view || view->storage.quantized_dtype.empty()) {
    return PickledItem::Declined("a quantized tensor with several values to a byte");
  }
  const TensorPtr codes = MakeTensorIn(view->storage.bytes, std::move(view->layout));
  const PickleValue& scheme = arguments[4];
  return {Dequantized(codes, Broadcast(scheme[1], codes->shape(), scheme[3]),
                      Broadcast(scheme[2], codes->shape(), scheme[3])),
          view->storage.quantized_dtype};
}

TensorPtr TensorRebuilder::SparsePart(const PickleValue& call) {
  ReadPart(call);  // Rejects anything but a plain tensor.
  return Rebuild(call).value().tensor;
}

// The arguments are the layout and (indices, values, size, coalesced) or (starts, indices, values, size).
PickledItem TensorRebuilder::Sparse(const PickleValue& arguments) {
  const std::string_view layout_name = arguments[0].argument(0).text;
  const auto layout = ParseSparseLayout(layout_name);
  if (!layout) return PickledItem::Declined(Format("a sparse tensor of layout {}", Excerpt(layout_name)));
  const PickleValue& data = arguments[1];
  const bool compressed = *layout != SparseLayout::kCoordinates;
  const size_t first = compressed ? 1 : 0;
  auto shape = AsIntegers(data[first + 2]);
  if (!shape) Reject("an impossible shape");
  SparseParts parts{*layout, std::move(*shape), compressed ? SparsePart(data[0]) : nullptr, SparsePart(data[first]),
                    SparsePart(data[first + 1])};
  const uint64_t starts = compressed ? parts.starts->elements() : 0;
  const uint64_t numbers = starts + parts.indices->elements() + parts.values->elements();
  if (std::max({starts, parts.indices->elements(), parts.values->elements()}) > kMaxSparseNumbers ||
      numbers > sparse_numbers_left_) {
    return PickledItem::Declined("a sparse tensor with too many entries");
  }
  sparse_numbers_left_ -= numbers;
  if (compressed && parts.starts->shape().size() > 1) return PickledItem::Declined("a batch of sparse matrices");
  parts.distinct = compressed || data[3].integer != 0;
  const DType stored = parts.values->dtype();
  TensorPtr dense = Densified(std::move(parts), source_.name());
  const std::string_view stored_dtype = dense->dtype() == stored ? "" : Name(stored);
  return {std::move(dense), stored_dtype};
}

}  // namespace opdiff
