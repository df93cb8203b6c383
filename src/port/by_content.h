#pragma once

#include <vector>

#include "port/sketch.h"

namespace opdiff::port {

// A pair that the resolver may choose.
struct Proposal {
  Pair pair;
  RowErrors errors;
};

// Proposes the tracks that hold nearly the same, wholly or as a part of a wider one. Each track is only set against a
// bounded number of others: those near the partners of its neighbours, and those whose rows have its sizes.
std::vector<Proposal> ProposeByContent(const Port& port, const std::array<std::vector<Sketch>, 2>& sketches,
                                       SketchMatcher& matcher);

}  // namespace opdiff::port
