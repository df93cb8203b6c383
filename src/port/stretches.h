// What is known of the code between two pairs where no formula of the golden's could replay it.

#pragma once

#include "port/pairs.h"

namespace opdiff::port {

// How many times it may magnify the error of the pairs before it. It is 0 if there is only the pair's own operator.
double MagnificationOf(const Port& port, const Pair& pair);

// Whether the target has done something to this tensor that no rounding does: scaled it, or changed it after it was
// the golden's already.
bool IsChangedAlone(const Port& port, const Pair& pair);

}  // namespace opdiff::port
