#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/metadata.h"
#include "base/text.h"
#include "run/run.h"
#include "tensor/quantized.h"

namespace opdiff {

// What is known of a run of loose tensors besides its operators, of which each has one value.
struct SavedTensors {
  struct Entry {
    // Tensors with the same sequence are listed in the order in which they were saved. kNoIndex if that is lost.
    uint32_t sequence = kNoIndex;
    uint32_t storage = kNoIndex;  // Tensors of one shape with the same storage are one tensor, as tied weights are.
    bool is_tensor = true;        // Else it is a number of Python's, a list of them, a string or the like.
    bool optional = false;        // The other side need not have it.
    QuantizedPtr quantized;       // If it is stored as codes.
  };
  // A file that could hold results. It keeps the run from passing, unless the user ignores it.
  struct UnreadFile {
    std::string name;  // Its path in the folder.
    std::string gap;
  };

  bool checkpoint = false;     // No tensor was computed from another, whatever their order.
  Metadata metadata;           // Of a GGUF file, or of the config.json beside the weights.
  std::vector<Entry> entries;  // By operator.
  std::vector<UnreadFile> unread;
};

// The Signature::type of Python's floats, whose dtype is only what their digits suggest.
inline constexpr std::string_view kPythonFloats = "floats";

// An operator of this type holds one weight or input of a static graph, which is saved after the last kernel.
inline constexpr std::string_view kGraphParameter = "Parameter";

// False for the numbers and texts beside loose tensors.
inline bool IsSavedTensor(const Run& run, size_t op) { return !run.saved || run.saved->entries[op].is_tensor; }

// A saved tensor has no role, so only its name can tell that it is a weight.
inline bool NamesWeight(std::string_view name) { return Contains(name, "weight") || Contains(name, "bias"); }

}  // namespace opdiff
