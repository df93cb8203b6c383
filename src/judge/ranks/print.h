#pragma once

#include <cstdint>
#include <string_view>

#include "diagnose/difference.h"

// Hashes by which one tensor is known on several ranks. They are the same on every machine.
namespace opdiff {

uint64_t Mix(uint64_t hash, uint64_t more);
uint64_t Mix(uint64_t hash, std::string_view more);

// Of the golden's tensor, whatever its shape.
uint64_t GoldenHash(const ValuePair& pair, const Difference& difference);
// Of both tensors.
uint64_t TensorHash(const ValuePair& pair, const Difference& difference);

}  // namespace opdiff
