// A mixture's experts may be dealt out among the data-parallel ranks, which then send each token to its experts.

#pragma once

#include <map>
#include <string>

#include "base/worker_pool.h"
#include "shard/side.h"

namespace opdiff::shard {

// Knows the numbered lists of modules of which each data-parallel rank holds a part. It goes by their weights.
class DealtLists {
 public:
  // The grids of both sides must be known.
  DealtLists(const Side& side, const Side& other);

  bool empty() const { return ranks_.empty(); }

  // The start of a module's name, up to its number in such a list: "Module.layers.1.mlp.experts.0".
  struct Entry {
    std::string_view own;
    std::string whole;  // With the number that it has in one process.
  };
  // `batch` is the place of the module's rank among the data-parallel ones.
  std::optional<Entry> Find(std::string_view name, size_t batch) const;

 private:
  // By the list's name without numbers. So many neighbouring ranks count on from each other, with so many entries each.
  std::map<std::string, std::pair<size_t, int64_t>> ranks_;
};

// Whether it lies in a dealt list, or has a stack of experts' matrices of which each rank holds a part.
bool IsDealtOut(const Row& row);

// By row: whether it is the innermost module with both experts and another layer, their router.
std::vector<bool> FindMixtures(const std::vector<Row>& rows);

// For a mixture in which an expert got other rows than its partner. That is a fault if tokens were lost, and otherwise
// rounding may have tipped a route.
void NoteOtherRows(Side& side, size_t mixture, const std::vector<const Row*>& experts, WorkerPool& pool);

}  // namespace opdiff::shard
