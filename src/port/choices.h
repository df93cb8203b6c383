// Discrete choices that rounding may tip: the experts of a token, and the token that a generation goes on with.

#pragma once

#include <optional>

#include "port/pairs.h"

namespace opdiff::port {

// Finds the tokens for which the golden's indices are those of its largest scores, while the target's scores give
// others, and fills in Port::tipped_at. The scores themselves are still judged. Throws Error.
void FindTippedChoices(Port& port);

// The scores that each side gave its own next token and the other's, where two generations part.
struct ForkScores {
  std::array<double, 2> margins{};  // By how much each side preferred its own.

  bool IsNearTie() const { return margins[kTarget] >= 0 && margins[kGolden] >= 0; }
};

// Nothing unless the models' results have a score for each id. Throws Error.
std::optional<ForkScores> ScoresAt(const Port& port, const Fork& fork);

}  // namespace opdiff::port
