#include "base/graph_order.h"

#include <functional>
#include <queue>

namespace opdiff {

GraphOrder ProducersFirst(const std::vector<std::vector<uint32_t>>& readers) {
  std::vector<size_t> waiting(readers.size());
  for (const std::vector<uint32_t>& of_one : readers) {
    for (const uint32_t reader : of_one) ++waiting[reader];
  }
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> ready;
  for (uint32_t node = 0; node < readers.size(); ++node) {
    if (waiting[node] == 0) ready.push(node);
  }
  GraphOrder order;
  for (uint32_t first_left = 0; order.nodes.size() < readers.size();) {
    if (ready.empty()) {
      while (waiting[first_left] == 0) ++first_left;
      if (!order.loop) order.loop = first_left;
      waiting[first_left] = 0;
      ready.push(first_left);
    }
    order.nodes.push_back(ready.top());
    ready.pop();
    for (const uint32_t reader : readers[order.nodes.back()]) {
      if (waiting[reader] > 0 && --waiting[reader] == 0) ready.push(reader);
    }
  }
  return order;
}

}  // namespace opdiff
