#pragma once

#include <vector>

#include "read/source.h"

namespace opdiff {

// What torch_npu's dumper wrote: datasets at /OPERATOR/ORDER/input|output/SLOT, where ORDER is the execution's place in
// the whole run.
struct Hdf5Dump {
  // The k-th execution of an operator is named "OPERATOR.k". A value's file is its dataset's path.
  Run run;
  std::vector<int64_t> orders;  // By operator, ascending.
  bool from_npu = true;         // No tensor says that it came from another device.
};

std::shared_ptr<const Reader> Hdf5Reader();

// Starts Python with h5py, which lasts as long as the run. Throws Error.
Hdf5Dump ReadHdf5Dump(const Path& file);

}  // namespace opdiff
