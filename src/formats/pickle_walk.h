#pragma once

#include "formats/pickle.h"
#include "formats/tensor_file.h"
#include "formats/torch_storage.h"

namespace opdiff {

// The tensors and arrays that a pickle holds in dicts, lists and tuples. Other objects that may hold data are skipped.
// Depth::kEverything adds its numbers, texts and the like, also from the members of objects that hold no tensor.
TensorFile CollectTensors(const Pickle& pickle, const Storages& storages, Depth depth);

}  // namespace opdiff
