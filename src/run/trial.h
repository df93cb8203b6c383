#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// A trial computes a result of the target again, from the target's own inputs and in a wider type. These are its
// measurements as plain data, which a recording can hold. diagnose/trial.h turns them into limits.
namespace opdiff {

// How far two tensors lie apart. For integers, `whole` is the share of the elements that differ.
struct Deviation {
  double whole = 0;  // Relative L2. It is infinite if only one side is finite somewhere.
  double typical_row = 0;
  double worst_row = 0;
};

struct Trial {
  Deviation error;   // Of the target from the reference.
  Deviation noise;   // The most that the reference has moved when it was disturbed as rounding disturbs it.
  double floor = 0;  // One rounding of the narrowest type in use. It is 0 for integers.
};

// The worst trial among the kernels that one record launched.
struct KernelTrial {
  std::string record;  // The name of a forward record. It may be empty, or name one that was not kept.
  bool backward = false;
  std::string kernel;  // "aten.mm"
  Trial trial;
  bool sums_narrowly = false;  // Its error looks like that of a sum which is kept in the result's own type.
  std::string pattern;         // These two are as in a finding.
  std::string particulars;
};

// What record(check=True) has found in one step. Kernels that are within one rounding are only counted.
struct KernelChecks {
  uint64_t calls = 0;
  double checked = 0;                         // A call of which only some rows were checked counts in part.
  std::map<std::string, uint64_t> unchecked;  // The calls of each kernel that has no reference.
  std::vector<KernelTrial> trials;
};

}  // namespace opdiff
