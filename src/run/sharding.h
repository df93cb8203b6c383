#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "run/run.h"

// How a run was made from the ranks of a sharded one.
namespace opdiff {

namespace shard {
struct Side;
}

// What the ranks of one group hold of a tensor.
struct Cut {
  // kPaired: both sides have equally many ranks here, so each is held against its like.
  enum class Kind : uint8_t { kReplica, kSlice, kSum, kPaired };

  // Of a slice: the relative sizes of fused tensors, of which each rank holds a share in turn. Empty for one tensor.
  std::vector<int32_t> sections;
  int32_t axis = 0;
  int32_t copies = 1;   // So many neighbours hold each slice, as where ranks outnumber the key heads.
  int32_t divisor = 1;  // Each rank took the mean over its own batch, so the whole is divided by this.
  Kind kind = Kind::kReplica;
  bool zigzag = false;  // Every second section goes to the ranks in reverse, which evens out a causal attention's work.

  bool operator==(const Cut&) const = default;
};

// How one value was joined: first within each tensor-parallel group, and then over the batches.
struct Placement {
  Cut tensor;
  Cut data;
  bool padded = false;     // The slices hold more than the whole.
  bool with_bias = false;  // The bias that is added after the all-reduce was added to the sum.
  bool local = false;      // Each rank has its own, and nothing stands for it in a whole run.
  bool misfit = false;     // The shards' shapes fit no layout.

  bool operator==(const Placement&) const = default;
};

// What was inferred about one side, over all its steps. Plain and small.
struct RankLayout {
  bool golden = false;
  bool stated = false;  // The settings gave the widths.
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t data = 1;
  int64_t micro_batches = 1;
  // Counts of tensors.
  uint64_t replicas = 0;
  uint64_t slices = 0;
  uint64_t sums = 0;
  std::vector<std::string> notes;  // A few lines on how the weights are cut, and on renumbered layers.
};

struct Sharding {
  RankLayout layout;
  std::vector<Placement> placements;        // By value.
  std::shared_ptr<const shard::Side> side;  // The ranks' own runs.
};

// "slice of axis 0 in sections 2:1:1", "partial sum". Empty unless the value is a tensor of a joined run.
std::string PlacementText(const Run& run, const Value& value);
std::string CutText(const Cut& cut);

// Adds the counts to those of the same side and widths, if there are any.
void AddLayout(const RankLayout& layout, std::vector<RankLayout>& layouts);

enum class Parallelism : uint8_t { kTensor, kPipeline, kData };
inline constexpr std::array<std::string_view, 3> kParallelismNames = {"tp", "pp", "dp"};

// What the settings say in place of what would be inferred.
struct ShardSettings {
  struct Width {
    Parallelism kind;
    int64_t ranks;
  };
  using Widths = std::vector<Width>;  // Neighbouring ranks differ in the first.
  struct Rule {
    std::string pattern;  // Of tensors' names. The last that matches wins.
    Cut cut;
  };

  std::optional<Widths> target;
  std::optional<Widths> golden;
  std::vector<Rule> rules;

  // One line that tells any two settings apart; empty if nothing is set.
  std::string ToString() const;
};

// "tp 2 x dp 4".
std::string WidthsText(const ShardSettings::Widths& widths);

}  // namespace opdiff
