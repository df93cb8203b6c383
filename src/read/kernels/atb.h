// What msprobe dumps of a model that runs on ATB, the Ascend Transformer Boost library:
//
//   atb_dump_data/data/<device>_<pid>/<execution>/statistic.csv      a row for each tensor
//   .../<execution>/1_Prefill_layer/0_RmsNormOperation/before/intensor0.bin, and after/outtensor0.bin
//   atb_dump_data/info/layer/<device>_<pid>/Prefill_layer_1.json     the edges within a layer
//
// A device is a rank, and an execution a step.

#pragma once

#include "read/kernels/listing.h"

namespace opdiff::kernels {

// It takes any level of that tree down to an execution's table, or the folder above it.
std::shared_ptr<const Reader> AtbReader();

struct AtbListing : KernelListing {
  std::string process;  // "<device>_<pid>".
  std::string execution;
};

// The rows of an execution's folder, in their order. An operator is called as its folder is: "1_Layer/0_Operation".
// Damage becomes a gap. Throws Error if no row is left.
AtbListing ListAtbDump(const Path& folder);

}  // namespace opdiff::kernels
