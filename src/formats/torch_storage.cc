#include "formats/torch_storage.h"

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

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

}  // namespace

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

std::optional<std::string_view> StorageClassName(DType dtype) {
  for (const StorageClass& known : kClasses) {
    if (known.dtype == dtype) return known.name;
  }
  return std::nullopt;
}

void FailMissingStorage(const ByteSource& source, std::string_view key) {
  FailDamaged(source, Format("the storage data/{} of a tensor is missing", Printable(key, 100)));
}

}  // namespace opdiff
