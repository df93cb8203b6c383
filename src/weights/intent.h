// Contents explain any mistake that was made in every layer. These rules hold such links to what the names and the
// other weights show to be meant, so that the mistake becomes a difference.

#pragma once

#include <optional>

#include "weights/families.h"

namespace opdiff::weights {

// Whether the layers' matrices are transposed, if all whose shapes show it agree.
std::optional<bool> AreTransposed(const std::vector<Link>& links);

// A square matrix fits either way, so it is held to what the others do.
void TurnSquares(std::vector<Link>& links);

// It does that, and goes by the names.
void HoldToIntent(Links& links);

}  // namespace opdiff::weights
