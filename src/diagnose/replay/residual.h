#pragma once

#include <optional>

#include "diagnose/replay/array.h"

namespace opdiff::replay {

// A recorded output beside what its formula gives, ready to be read.
struct PreparedReplay {
  Array recorded;
  Array computed;
  bool is_product;
  bool partial;  // Both are a projection or a sample.
  // The output's type, if every element must be the computed one as cast to that.
  std::optional<DType> exact_in;
};

// How far a recorded output lies from the computed one. Non-finite places and deep masks are left out. What may be a
// shallow mask is judged apart from the rest. An exact attempt leaves out nothing, and has no error unless an element
// is wrong.
struct Residual {
  double error = 0;  // Relative L2.
  double worst = 0;  // The largest error of an element, relative to its own size plus that of those around it.
};

// Long float32 sums in another order, and approximate exponentials, stay below this error.
inline constexpr double kLeastLimit = 4e-6;

// Nothing if the formula cannot be evaluated, or as soon as the L2 distance is certain to pass `give_up`.
std::optional<Residual> Evaluate(const PreparedReplay& attempt, double give_up);

}  // namespace opdiff::replay
