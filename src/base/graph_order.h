#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace opdiff {

struct GraphOrder {
  std::vector<uint32_t> nodes;
  // The first node that waits for a loop. Each loop is entered at the first node that is left.
  std::optional<uint32_t> loop;
};

// Puts each node after those that it reads, and otherwise keeps the order. `readers` lists who reads each node.
GraphOrder ProducersFirst(const std::vector<std::vector<uint32_t>>& readers);

}  // namespace opdiff
