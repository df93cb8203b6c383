// Finds by their contents the weights that one weight was made from.
//
// The first line of a fused QKV of 96 lines is looked up among the first lines of the other side's weights. That finds
// a Q of 64 lines, so line 64 is looked up next, and so on. If that fails, the same is tried for each number of heads.

#pragma once

#include <map>
#include <optional>

#include "weights/link.h"

namespace opdiff::weights {

class Search {
 public:
  explicit Search(const std::vector<const Weight*>& candidates);

  // Thread-safe.
  std::optional<Link> Find(const Weight& whole) const;

 private:
  struct Found {
    Link::Part part;
    double distance = 0;
  };

  std::optional<Found> Nearest(const Link& link, int64_t line, bool plain) const;
  std::optional<Link> Complete(Link link, bool plain) const;

  std::map<int64_t, std::vector<Link::Part>> by_length_;
};

}  // namespace opdiff::weights
