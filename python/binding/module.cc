#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include "opdiff/error.h"
#include "opdiff/version.h"

NB_MODULE(_core, module) {
  module.attr("version") = opdiff::Version();
  const nanobind::exception<opdiff::Error> error(module, "Error");
}
