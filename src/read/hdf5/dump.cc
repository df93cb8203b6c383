#include "read/hdf5/dump.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "base/format.h"
#include "base/python.h"
#include "base/temporaries.h"
#include "base/text.h"
#include "formats/tensors/npy.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

constexpr std::string_view kScript =
#include "embedded/read/hdf5/dump.py.inc"
    ;

constexpr std::string_view kTensorType = "0";
constexpr std::string_view kNpu = "10";

// A record of the helper's. Each text is empty where the object lacks it.
struct Object {
  std::string path, type, device, strides, dtype, shape, offset;
};
constexpr size_t kObjectTexts = 7;

// Takes the text up to the next separator off the front.
std::string_view TakePart(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

std::vector<int64_t> Numbers(std::string_view text) {
  std::vector<int64_t> numbers;
  while (!text.empty()) numbers.push_back(ParseCount(TakePart(text, ',')).value_or(-1));
  return numbers;
}

// Nothing unless it is an array of numbers.
std::optional<StridedLayout> LayoutOf(const Object& object) {
  const std::optional<DType> dtype = object.dtype.empty() ? std::nullopt : ParseNumpyCode(object.dtype.substr(1));
  const Shape shape = Numbers(object.shape);
  const std::optional<uint64_t> elements = CountElements(shape);
  if (!dtype || !elements) return std::nullopt;
  StridedLayout layout{.dtype = *dtype, .shape = shape, .big_endian = object.dtype[0] == '>'};
  // A CPU or GPU tensor is dumped as it lay in memory. Strides that reach beyond the dataset were undone before.
  const std::vector<int64_t> strides = Numbers(object.strides);
  if (object.device == kNpu || strides.size() != shape.size()) return layout;
  long double last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0) return layout;
    last += static_cast<long double>(strides[axis]) * (shape[axis] - 1);
  }
  if (last < *elements) layout.strides = strides;
  return layout;
}

class Hdf5File {
 public:
  explicit Hdf5File(const Path& path)
      : file_(std::make_shared<File>(path)), helper_(kScript, Format("reading {}", path.native()), "h5py") {}

  std::vector<Object> List() {
    std::vector<std::string> texts = helper_.Call({"list_objects", file_->name()});
    std::vector<Object> objects;
    for (size_t at = 0; at + kObjectTexts <= texts.size(); at += kObjectTexts) {
      const auto next = [&](size_t i) { return std::move(texts[at + i]); };
      objects.push_back({next(0), next(1), next(2), next(3), next(4), next(5), next(6)});
    }
    return objects;
  }

  TensorPtr Open(const Object& object) {
    std::optional<StridedLayout> layout = LayoutOf(object);
    if (!layout) Fail("{}: {} is no array of numbers; dump it again", file_->name(), object.path);
    layout->offset_bytes = ParseCount(object.offset).value_or(0);
    if (!object.offset.empty() || CountElements(layout->shape) == 0) return MakeStridedTensor(file_, *layout);
    const Path copy = scratch_.path() / std::to_string(copies_++);
    helper_.Call({"copy_out", file_->name(), object.path, copy});
    auto source = std::make_shared<File>(copy);
    // Its room is given back once the tensor is closed.
    std::error_code ignored;
    std::filesystem::remove(copy, ignored);
    return MakeStridedTensor(std::move(source), *layout);
  }

 private:
  std::shared_ptr<File> file_;
  ScratchFolder scratch_;
  PythonHelper helper_;
  std::atomic<uint64_t> copies_ = 0;
};

// The tensors of each execution, by its order and its operator.
using Executions = std::map<std::pair<int64_t, std::string>, std::vector<Object>>;

// Splits "/OPERATOR/ORDER/ROLE/SLOT".
struct Place {
  explicit Place(std::string_view path) : slot(path.substr(1)) {
    op = TakePart(slot, '/');
    order = ParseCount(TakePart(slot, '/'));
    role = TakePart(slot, '/');
  }

  std::string_view slot;
  std::string_view op;
  std::optional<int64_t> order;
  std::string_view role;
};

Executions Group(const std::vector<Object>& objects, Run& run) {
  Executions executions;
  std::vector<std::string> strays;
  for (const Object& object : objects) {
    const Place place(object.path);
    const bool in_place = place.order && (place.role == "input" || place.role == "output") && !place.slot.empty();
    if (place.order && place.role.empty()) executions.try_emplace({*place.order, std::string(place.op)});
    if (in_place && object.type == kTensorType) {
      executions[{*place.order, std::string(place.op)}].push_back(object);
    } else if (!object.dtype.empty() && (object.type.empty() || !in_place)) {
      strays.push_back(object.path);
    }
  }
  if (!strays.empty()) {
    run.gaps.push_back(
        Format("{}: not read, for lack of a place such as /OPERATOR/0/input/NAME or of the attribute "
               "Type: {}; dump it again",
               run.origin, Listed(strays)));
  }
  return executions;
}

Value ValueOf(const Object& object, Run& run) {
  const std::string_view path = run.Keep(object.path);
  const Place place(path);
  const std::optional<StridedLayout> layout = LayoutOf(object);
  return {.signature = run.Intern(ValueKind::kTensor, "tensor", layout ? Name(layout->dtype) : "unknown",
                                  layout ? layout->shape : Shape()),
          .slot = place.slot,
          .file = path,
          .role = place.role == "input" ? Role::kInput : Role::kOutput};
}

bool LooksLikeHdf5(const ByteSource& source) {
  constexpr std::string_view kMagic = "\x89HDF\r\n\x1a\n";
  return source.size_bytes() >= kMagic.size() && source.ReadString(0, kMagic.size()) == kMagic;
}

class DumpReader final : public Reader {
 public:
  // The Python that reads the file ends with the thread that starts it.
  DumpReader() : Reader({.naming = Naming::kAutogradNodes, .bound_to_thread = true}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    return !IsFolder(path) && LooksLikeHdf5(File(path)) ? std::optional(OneRun(path, path)) : std::nullopt;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool&, Progress*) const override {
    return ReadHdf5Dump(place.path).run;
  }
};

}  // namespace

std::shared_ptr<const Reader> Hdf5Reader() { return std::make_shared<DumpReader>(); }

Hdf5Dump ReadHdf5Dump(const Path& file) {
  const auto hdf5 = std::make_shared<Hdf5File>(file);
  Hdf5Dump dump;
  Run& run = dump.run;
  run.origin = file.native();
  run.detail = Detail::kElements;
  std::map<std::string, int64_t> calls;
  std::vector<Object> by_id;
  for (auto& [key, objects] : Group(hdf5->List(), run)) {
    std::vector<Value> values;
    for (Object& object : objects) {
      values.push_back(ValueOf(object, run));
      dump.from_npu = dump.from_npu && (object.device.empty() || object.device == kNpu);
      by_id.push_back(std::move(object));
    }
    const std::string_view stem = run.Keep(key.second);
    const int64_t call = calls[key.second]++;
    run.Add({.name = run.Keep(Format("{}.{}", stem, call)), .stem = stem, .type = stem, .call = call}, values);
    dump.orders.push_back(key.first);
  }
  if (by_id.empty()) {
    Fail(
        "{}: holds no tensor at a path such as /OPERATOR/0/input/NAME, so it is no PyTorch dump; save other arrays, "
        "such as Keras' weights, as .npz",
        run.origin);
  }
  run.open = [hdf5, by_id = std::move(by_id)](const Value& value) { return hdf5->Open(by_id[value.id]); };
  return dump;
}

}  // namespace opdiff
