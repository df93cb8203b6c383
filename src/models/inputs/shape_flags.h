#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/shape.h"

namespace opdiff {

// The most runs that one command makes.
inline constexpr size_t kMaxSamples = 10'000;

struct NamedShape {
  std::string name;
  Shape shape;
};
using NamedShapes = std::vector<NamedShape>;

// "ids:1,8;x:0:3;flag:". A name ends at its last colon. Throws Error.
NamedShapes ParseShapes(std::string_view text);

// Here a size may also be a~b, a~b~step or the list a-b-c. Returns every combination, with the last size varying
// fastest.
std::vector<NamedShapes> ExpandShapeRanges(std::string_view text);

// What ParseShapes reads.
std::string ShapesText(const NamedShapes& shapes);

}  // namespace opdiff
