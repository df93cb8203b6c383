#pragma once

#include <cstdint>
#include <string_view>

#include "diagnose/difference.h"
#include "base/hash.h"

// Hashes by which one tensor is known on several ranks. They are the same on every machine.
namespace opdiff {


// Of the golden's tensor, whatever its shape.
uint64_t GoldenHash(const ValuePair& pair, const Difference& difference);
// Of both tensors.
uint64_t TensorHash(const ValuePair& pair, const Difference& difference);

}  // namespace opdiff
