// What the recorder does for each tensor and each record. Texts here are JSON in ASCII, so they cross as str. The
// recorder's lock is held during every call.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <numeric>

#include "binding/edges.h"
#include "record/store.h"

namespace opdiff::python {
namespace {

// Below this, handing the interpreter to another thread would cost more than the work does.
constexpr size_t kLeastUnlockedBytes = 1 << 16;

std::span<const std::byte> BytesAt(uintptr_t address, DType dtype, const Shape& shape) {
  const size_t size_bytes = std::accumulate(shape.begin(), shape.end(), SizeOf(dtype), std::multiplies());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python gives a number.
  return {reinterpret_cast<const std::byte*>(address), size_bytes};
}

// Names and values are written by Python's own encoder, since they may hold any code point.
struct Encoder {
  nb::object quote;
  nb::object to_json;

  void AppendQuoted(std::string& text, nb::handle name) const { text += nb::cast<std::string_view>(quote(name)); }
};

// The index and the tensors of one step.
class StepFiles {
 public:
  // Without a store, only statistics are kept.
  StepFiles(const nb::bytes& index, int64_t step, TensorStore* store, nb::object quote, nb::object to_json)
      : folder_(Path(ToText(index)).parent_path()),
        step_(step),
        index_(ToText(index)),
        store_(store),
        encoder_{std::move(quote), std::move(to_json)} {}

  IndexFile& index() { return index_; }
  bool stores_tensors() const { return stores_tensors_; }
  bool has_store() const { return store_ != nullptr; }

  // Ends the object in `text`, which must await a member, with the tensor's statistics and its place.
  void Keep(const Elements& elements, nb::handle name, bool is_weight, std::string& text) {
    std::string quoted;
    encoder_.AppendQuoted(quoted, name);
    // The store forgets the weights that a step did not use, so a step without tensors must not count.
    if (store_ != nullptr && !std::exchange(stores_tensors_, true)) store_->BeginStep(folder_, step_);
    std::optional<nb::gil_scoped_release> unlocked;
    if (elements.bytes.size() >= kLeastUnlockedBytes) unlocked.emplace();
    if (store_ != nullptr) {
      store_->Keep(elements, quoted, is_weight, text);
    } else {
      text += StatisticsText(elements);
    }
    End(text);
  }

  // `members` come first in the record, and each is followed by a comma.
  void Append(nb::handle name, std::string_view members, const nb::dict& inputs, const nb::dict& parameters,
              const nb::dict& outputs) {
    std::string text;
    text.reserve(members.size() + 512 * (inputs.size() + parameters.size() + outputs.size()));
    encoder_.AppendQuoted(text, name);
    text.append(":{").append(members);
    AppendRole(text, "\"input\":{", inputs);
    AppendRole(text, "\"parameters\":{", parameters);
    AppendRole(text, "\"output\":{", outputs);
    End(text);
    index_.Append(text);
  }

  void CloseTensors() {
    if (stores_tensors_) store_->CloseFile();
  }

 private:
  static void End(std::string& object) {
    if (object.back() == ',') object.pop_back();
    object += '}';
  }

  void AppendRole(std::string& text, std::string_view start, const nb::dict& captures) const {
    if (captures.size() == 0) return;
    text += start;
    for (const auto [slot, value] : captures) {
      auto& captured = nb::cast<Captured&>(value);
      if (captured.text.empty()) captured.text = nb::cast<std::string>(encoder_.to_json(captured.description));
      encoder_.AppendQuoted(text, slot);
      text.append(":").append(captured.text);
      for (const auto& [member, number] : {std::pair(",\"from\":", captured.from), {",\"id\":", captured.id}}) {
        if (number != 0) text.insert(text.size() - 1, member + std::to_string(number));
      }
      text += ',';
    }
    End(text);
    text += ',';
  }

  Path folder_;
  int64_t step_;
  IndexFile index_;
  TensorStore* store_;
  Encoder encoder_;
  bool stores_tensors_ = false;
};

// Captures the tensors that are most of any run: strided ones in host memory, of no subclass but Parameter. The
// recorder's Python takes all others, at ten times the cost.
class PlainTensors {
 public:
  // `dtypes` names the types that can be stored. `in_order(tensor)` makes a contiguous copy.
  PlainTensors(nb::object tensor_class, nb::object parameter_class, nb::object strided, const nb::dict& dtypes,
               nb::object in_order)
      : tensor_class_(std::move(tensor_class)),
        parameter_class_(std::move(parameter_class)),
        strided_(std::move(strided)),
        in_order_(std::move(in_order)) {
    for (const auto [dtype, name] : dtypes) dtypes_[dtype.ptr()] = ParseDType(nb::cast<std::string_view>(name)).value();
  }

  // Nothing if the value is no such tensor. No mode of PyTorch's may be watching.
  std::optional<Captured> Capture(StepFiles& files, Edges& edges, nb::handle name, nb::handle value,
                                  bool is_weight) const {
    const bool is_parameter = value.type().is(parameter_class_);
    if (!is_parameter && !value.type().is(tensor_class_)) return std::nullopt;
    const std::optional<Memory> memory = MemoryOf(value, files.has_store());
    if (!memory) return std::nullopt;
    Captured captured{.storage = edges.storages().FindOrAdd(memory->storage), .span = memory->span};
    std::string& text = captured.text;
    text.reserve(384);
    text.append(R"({"type":"torch.Tensor","dtype":"torch.)").append(Name(memory->elements.dtype));
    text.append(R"(","shape":[)");
    for (const int64_t length : memory->elements.shape) text.append(std::to_string(length)).append(",");
    if (text.back() == ',') text.pop_back();
    text.append(R"(],"requires_grad":)").append(Is(value.attr(Names().requires_grad)) ? "true," : "false,");
    files.Keep(memory->elements, name, is_weight || is_parameter, text);
    return captured;
  }

 private:
  struct Memory {
    nb::object storage;
    Span span;
    nb::object owner;  // Of the elements.
    Elements elements;
  };

  static bool Is(const nb::object& flag) { return flag.is(Py_True); }

  std::optional<Memory> MemoryOf(nb::handle tensor, bool may_copy) const try {
    const TorchNames& names = Names();
    const auto dtype = dtypes_.find(nb::getattr(tensor, names.dtype).ptr());
    if (dtype == dtypes_.end() || !Is(tensor.attr(names.is_cpu)) || Is(tensor.attr(names.is_nested)) ||
        !nb::getattr(tensor, names.layout).is(strided_) || Is(tensor.attr(names.is_neg)()) ||
        (IsComplex(dtype->second) && Is(tensor.attr(names.is_conj)()))) {
      return std::nullopt;
    }
    Footprint footprint = FootprintOf(tensor, SizeOf(dtype->second));
    Memory memory{tensor.attr(names.untyped_storage)(),
                  footprint.span,
                  nb::borrow(tensor),
                  {dtype->second, std::move(footprint.shape)}};
    // FSDP frees a storage and keeps its tensors.
    if (memory.span.second > nb::cast<int64_t>(memory.storage.attr(names.nbytes)())) return std::nullopt;
    if (!footprint.is_contiguous) {
      if (!may_copy) return std::nullopt;
      memory.owner = in_order_(tensor);
    }
    Elements& elements = memory.elements;
    const auto address = nb::cast<uintptr_t>(memory.owner.attr(names.data_ptr)());
    if (address == 0) return std::nullopt;
    elements.bytes = BytesAt(address, elements.dtype, elements.shape);
    return elements.bytes.empty() ? std::nullopt : std::optional(std::move(memory));
  } catch (const nb::python_error& error) {
    // Inside a transform such as vmap, a tensor has no storage.
    if (!error.matches(PyExc_Exception)) throw;
    return std::nullopt;
  }

  nb::object tensor_class_;
  nb::object parameter_class_;
  nb::object strided_;
  nb::object in_order_;
  std::unordered_map<const PyObject*, DType> dtypes_;
};

void RaiseOsError(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const WriteFailure& failure) {
    errno = failure.error_number;
    PyErr_SetFromErrno(PyExc_OSError);
  }
}

void DefineFiles(nb::module_& module) {
  nb::register_exception_translator(RaiseOsError);
  nb::class_<TensorStore>(module, "TensorStore")
      .def(
          "__init__",
          [](TensorStore* store, std::string token, const std::optional<nb::bytes>& checkpoint) {
            new (store) TensorStore(std::move(token),
                                    checkpoint ? std::optional(Checkpoint(ToText(*checkpoint))) : std::nullopt);
          },
          nb::arg(), nb::arg().none())
      .def_prop_ro("refers_to_checkpoint", &TensorStore::refers_to_checkpoint);
  nb::class_<StepFiles>(module, "StepFiles")
      .def(nb::init<const nb::bytes&, int64_t, TensorStore*, nb::object, nb::object>(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::keep_alive<1, 4>())
      .def_prop_ro("stores_tensors", &StepFiles::stores_tensors)
      .def("keep",
           [](StepFiles& files, std::string_view dtype_name, const Shape& shape, uintptr_t address,
              bool sums_in_float64, nb::handle name, bool is_weight) {
             const DType dtype = ParseDType(dtype_name).value();
             std::string text = "{";
             files.Keep({dtype, shape, BytesAt(address, dtype, shape), sums_in_float64}, name, is_weight, text);
             return text;
           })
      .def("start", [](StepFiles& files, std::string_view header) { files.index().Start(header); })
      .def("append", &StepFiles::Append)
      .def("drop_records", [](StepFiles& files) { files.index().DropRecords(); })
      .def("finish", [](StepFiles& files, std::string_view trailer) { files.index().Finish(trailer); })
      .def("close_index", [](StepFiles& files) { files.index().Close(); })
      .def("close_tensors", &StepFiles::CloseTensors);
}

}  // namespace

void DefineRecord(nb::module_& module) {
  DefineFiles(module);
  nb::class_<Captured>(module, "Captured")
      .def(
          "__init__",
          [](Captured* captured, nb::object description) { new (captured) Captured{std::move(description)}; },
          nb::arg().none())
      .def_ro("description", &Captured::description)
      .def_prop_ro("has_place", [](const Captured& captured) { return captured.storage != nullptr; });
  nb::class_<Edges>(module, "Edges")
      .def(nb::init<nb::object>())
      .def("locate", &Edges::Locate, nb::arg(), nb::arg().none())
      .def("add_outputs", &Edges::AddOutputs)
      .def("add_copy", &Edges::AddCopy)
      .def_static("find_producers", &Edges::FindProducers)
      .def_static("forget", &Edges::Forget);
  nb::class_<PlainTensors>(module, "PlainTensors")
      .def(nb::init<nb::object, nb::object, nb::object, const nb::dict&, nb::object>())
      .def("capture", &PlainTensors::Capture, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace opdiff::python
