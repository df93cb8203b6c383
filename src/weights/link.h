#pragma once

#include <array>
#include <deque>
#include <string>
#include <vector>

#include "weights/lines.h"

namespace opdiff::weights {

// The weights of one side that names have not paired, in natural order.
using Weights = std::deque<Weight>;

// One weight of one side, the whole, and those of the other side whose lines it holds, the parts. A fused QKV has three
// parts, a stack of experts one for each, and a weight that was only renamed one.
struct Link {
  struct Part {
    const Weight* weight = nullptr;
    size_t reading = 0;
    RowOrder order;  // The whole has its lines in this order.
  };

  const Weight* whole = nullptr;
  size_t reading = 0;
  std::vector<Part> parts;
  int64_t groups = 1;  // The whole has so many groups of lines, such as heads, each with a share of every part.
  double distance = 0;

  // Whether the sizes allow it. A single part may have fewer lines, as a vocabulary that was padded has.
  bool Fits() const;
};

// Whether `lines` may be `needed` and some padding.
inline bool MayBePadded(int64_t lines, int64_t needed) {
  constexpr int64_t kMultiple = 8;
  constexpr int64_t kMostPadding = 1024;
  return lines == needed ||
         (lines > needed && lines % kMultiple == 0 && lines - needed < std::min(needed / 2, kMostPadding));
}

inline bool Link::Fits() const {
  const Reading* own = reading < whole->readings.size() ? &whole->readings[reading] : nullptr;
  int64_t lines = 0;
  for (const Part& part : parts) {
    if (own == nullptr || part.reading >= part.weight->readings.size()) return false;
    const Reading& other = part.weight->readings[part.reading];
    if (other.length != own->length || other.lines % groups != 0 ||
        other.lines % (part.order.outer * part.order.inner * part.order.run) != 0)
      return false;
    lines += other.lines;
  }
  return !parts.empty() &&
         (lines == own->lines || (parts.size() == 1 && !whole->IsVector() && MayBePadded(own->lines, lines)));
}

}  // namespace opdiff::weights
