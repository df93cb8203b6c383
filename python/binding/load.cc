#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/format.h"
#include "binding/binding.h"
#include "binding/caller.h"
#include "formats/onnx/model.h"
#include "formats/tensors/npy.h"
#include "read/ascend/reader.h"
#include "read/source.h"
#include "tensor/derived.h"

namespace opdiff::python {
namespace {

Source FindSource(const nb::bytes& given) {
  const Path path = ToText(given);
  const nb::gil_scoped_release released;
  if (LooksLikeOnnx(path) || ascend::ReadIfCompiledModel(path))
    Fail("{}: is a model, which has tensors only when it runs; give a dump or a tensor file", path.native());
  return FindRuns(path);
}

nb::list TextList(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToBytes(text));
  return list;
}

nb::list RunIds(const Source& source) {
  nb::list ids;
  for (const RunPlace& place : source.runs) ids.append(nb::make_tuple(place.id.step, place.id.rank));
  return ids;
}

Contents ReadOneRun(const Source& source, size_t index) {
  Caller caller;
  Contents contents;
  const auto read = [&] {
    WorkerPool pool(0, &caller.progress());
    contents = source.reader->ListContents(source.runs.at(index), pool, &caller.progress());
  };
  if (source.traits.bound_to_thread) {
    const nb::gil_scoped_release released;
    read();
  } else {
    caller.Await(read);
  }
  for (const SkippedItem& item : contents.skipped) {
    if (item.is_data)
      contents.failures.push_back(Format("{}: skipped {}: {}", source.path.native(), item.key, item.reason));
  }
  return contents;
}

nb::list Keys(const Contents& contents) {
  nb::list keys;
  for (const ListedTensor& listed : contents.tensors)
    keys.append(nb::make_tuple(ToBytes(listed.key), static_cast<bool>(listed.open)));
  return keys;
}

nb::object ReadArray(const Contents& contents, size_t index) {
  // Each block of a transposed tensor passes over all of its storage, so blocks are large.
  constexpr uint64_t kBlockElements = 4 << 20;
  TensorPtr tensor;
  {
    const nb::gil_scoped_release released;
    tensor = contents.tensors.at(index).open();
    if (!NumpyCode(tensor->dtype())) tensor = Widened(tensor);
  }
  nb::object array =
      nb::module_::import_("numpy").attr("empty")(tensor->shape(), std::string(*NumpyCode(tensor->dtype())));
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
  auto* const out = static_cast<std::byte*>(buffer.buf);
  PyBuffer_Release(&buffer);  // The array keeps its memory in place, and nobody else has it yet.
  for (uint64_t first = 0; first < tensor->elements(); first += kBlockElements) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::gil_scoped_release released;
    tensor->Read(first, std::min(kBlockElements, tensor->elements() - first), out + first * SizeOf(tensor->dtype()));
  }
  return array;
}

}  // namespace

void DefineLoad(nb::module_& module) {
  nb::class_<Contents>(module, "Contents")
      .def("keys", Keys)
      .def("warnings", [](const Contents& contents) { return TextList(contents.warnings); })
      .def("failures", [](const Contents& contents) { return TextList(contents.failures); })
      .def("read", ReadArray);
  nb::class_<Source>(module, "Source")
      .def("runs", RunIds)
      .def("warnings", [](const Source& source) { return TextList(source.warnings); })
      .def("read", ReadOneRun);
  module.def("find", FindSource);
}

}  // namespace opdiff::python
