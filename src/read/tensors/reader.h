#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/tensors/tensor_file.h"
#include "read/source.h"
#include "run/saved.h"

namespace opdiff {

// A tensor, or without `open` any other value that stands in a tensor's place.
struct LooseValue {
  std::string name;
  std::string dtype_name;
  Shape shape;
  std::function<TensorPtr()> open;  // Thread-safe. Throws Error.
  std::string text;                 // These three are as in NamedTensor.
  std::string storage;
  Sort sort = Sort::kTensor;
  std::string file;
  uint32_t sequence = 0;  // These three are as in SavedTensors.
  bool optional = false;
  QuantizedPtr quantized;
};

// A run with one operator for each value, of which there is at least one. Unless `saved` says that they are a
// checkpoint, their names decide that. The files of a folder are taken for activations even without numbered names.
Run MakeLooseRun(std::string origin, std::vector<LooseValue> values, SavedTensors saved, bool of_folder = false);

// Whether most of the tensors have a number in their names, as the activations of a model's layers do.
bool HaveNumberedNames(const std::vector<LooseValue>& values);

std::shared_ptr<const Reader> TensorFileReader();
std::shared_ptr<const Reader> TensorFolderReader();

// Tensors that a calling program holds. Messages call them `label`.
Source SourceInMemory(const Path& label, std::vector<LooseValue> values, bool checkpoint);

}  // namespace opdiff
