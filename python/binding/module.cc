#include <nanobind/stl/string_view.h>

#include <cstring>

#include "base/python.h"
#include "base/shortage.h"
#include "binding/binding.h"
#include "formats/sheets/csv.h"
#include "models/options.h"
#include "opdiff/error.h"
#include "opdiff/version.h"

namespace opdiff::python {
namespace {

void Raise(void* type, const char* what) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(what, static_cast<Py_ssize_t>(std::strlen(what)), "surrogateescape"));
  if (text.is_valid()) PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
}

void RaiseOptionError(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const OptionError& error) {
    Raise(type, error.what());
  }
}

void RaiseError(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    Raise(type, error.what());
  } catch (const Shortage& shortage) {
    Raise(type, shortage.what());
  }
}

void DefineErrors(nb::module_& module) {
  const auto define = [&](const char* name, const char* doc, void (*raise)(const std::exception_ptr&, void*)) {
    PyObject* type = PyErr_NewExceptionWithDoc(Format("opdiff.{}", name).c_str(), doc, nullptr, nullptr);
    if (type == nullptr) throw nb::python_error();
    module.attr(name) = nb::handle(type);
    nb::register_exception_translator(raise, type);
  };
  // The later translator is tried first.
  define("Error", "A file cannot be read or written. The text names it, and says what to try.", RaiseError);
  define("OptionError", "The value of an option is wrong. The package raises ValueError in its place.",
         RaiseOptionError);
}

}  // namespace
}  // namespace opdiff::python

NB_MODULE(_core, module) {
  using namespace opdiff;
  using namespace opdiff::python;
  // A traceback or a daemon thread may hold our objects to the end, which is no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = Version();
  module.def("set_python", [](const nb::bytes& path) { SetOwnPython(ToText(path)); });
  module.def("without_guard", [](const nb::bytes& cell) { return ToBytes(CsvRows::WithoutGuard(ToText(cell))); });
  DefineErrors(module);
  DefineValues(module);
  DefineCompare(module);
  DefineTrials(module);
  DefineLoad(module);
  DefineMsprobe(module);
  DefineRecord(module);
  DefineStacks(module);
  DefineStorages(module);
}
