#pragma once

#include <span>

#include "match/pairing.h"

namespace opdiff {

// Pairs a graph's run whose reader knows what each value stands for: `partners` has, for each of the target's, the id
// of the golden's or kNoIndex. With `same_operators`, the values that only a golden operator has are listed too.
Pairing PairByOrigin(const Run& target, const Run& golden, std::span<const uint32_t> partners, bool same_operators);

}  // namespace opdiff
