#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "tensor/tensor.h"

namespace opdiff {

// What became of an object in a pickle that stands for a tensor.
struct PickledItem {
  static PickledItem Declined(std::string reason) { return {.reason = std::move(reason)}; }

  TensorPtr tensor;               // Null if it is of a kind that cannot be read.
  std::string_view stored_dtype;  // See NamedTensor.
  std::string reason;             // See SkippedItem.
};

// A name from a pickle, fit for a reason. It is cut first, since many values may refer to one long text.
inline std::string Excerpt(std::string_view name) { return Printable(name.substr(0, 100)); }

}  // namespace opdiff
