#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// Walks the target in order and blames the first operator whose error neither rounding nor its inputs explain.
// Among independent tensors, each wrong one is a finding. Reads no tensor.
Diagnosis Blame(const Run& target, const Run& golden, const Pairing& pairing, const Measurements& measurements);

}  // namespace opdiff
