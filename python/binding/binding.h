#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

// The private module opdiff._core. Texts cross as bytes, since paths and names need not be UTF-8. The package has
// checked the types of all arguments.
namespace opdiff::python {

namespace nb = nanobind;

inline std::string ToText(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes ToBytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

inline nb::list ListOf(const std::vector<std::string>& messages) {
  nb::list list;
  for (const std::string& message : messages) list.append(ToBytes(message));
  return list;
}

void DefineValues(nb::module_& module);
void DefineCompare(nb::module_& module);
void DefineTrials(nb::module_& module);
void DefineLoad(nb::module_& module);
void DefineMsprobe(nb::module_& module);
void DefineRecord(nb::module_& module);
void DefineStacks(nb::module_& module);
void DefineStorages(nb::module_& module);

}  // namespace opdiff::python
