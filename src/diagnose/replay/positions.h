// Arrays whose every element is one element of another. An array of positions says which, in flat order: rows 2 and 0
// of a 3x2 matrix are at [[4, 5], [0, 1]]. Gathering takes from such positions, and scattering puts to them.
#pragma once

#include "diagnose/replay/array.h"

namespace opdiff::replay {

// start, start + step, and so on.
Array Range(int64_t length, int64_t step, int64_t start = 0);
// For each axis of a shape, the positions along it.
std::vector<Array> AxisPositions(const Shape& shape);
// The positions that indices stand for along an axis. A negative one counts from the end.
Array IndexPositions(const Array& indices, const Shape& shape, size_t axis);
// Every sum of one element of each term. The result has the axes of them all, in order.
Array OuterSum(const std::vector<Array>& terms);

Array Take(const Array& source, const Array& positions);

// What a kernel may make of several values for one place.
enum class Collision : uint8_t {
  kAnyWins,
  kAdded,  // To the base and to each other, in any order.
};

// `base` with `values` written to `positions`. The order of the writes is not defined, so each element is the recorded
// one if some order gives that in the type `dtype`.
Array Put(const Array& base, const Array& positions, const Array& values, Collision collision, const Array& recorded,
          DType dtype);

}  // namespace opdiff::replay
