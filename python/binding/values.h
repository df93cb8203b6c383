#pragma once

#include <functional>
#include <string>

#include "binding/binding.h"
#include "binding/caller.h"
#include "formats/tensors/tensor_file.h"

namespace opdiff::python {

// A tensor that Python holds, or without `open` any other value.
struct HeldValue {
  nb::object owner;  // Keeps alive all that `open` reads.
  std::string dtype_name;
  Shape shape;
  std::function<TensorPtr(Caller&)> open;  // It needs no GIL, nor does copying it.
  std::string text;                        // These three are as in NamedTensor.
  std::string storage;
  Sort sort = Sort::kTensor;
};

}  // namespace opdiff::python
