#pragma once

#include <functional>
#include <string>

#include "binding/binding.h"
#include "binding/caller.h"
#include "formats/tensors/tensor_file.h"
#include "models/torch/lockstep.h"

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

// A tensor in the CPU's memory, which Python keeps alive: its address, dtype, shape and strides. With the address 0,
// only its form is known.
using Memory = std::tuple<uintptr_t, std::string, Shape, std::vector<int64_t>>;
Offer OfferOf(const Memory& memory);

}  // namespace opdiff::python
