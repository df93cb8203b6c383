#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "read/source.h"
#include "run/sharding.h"

namespace opdiff {

// One unit of work: a run of each side, or all ranks of a step where the two are laid out differently.
struct PlacePair {
  RunPlace target;  // The first, where several are joined; its id then has no rank.
  RunPlace golden;
  // Both are empty unless ranks are joined. Then they list all, by rank.
  std::vector<RunPlace> target_ranks;
  std::vector<RunPlace> golden_ranks;

  // Those are instead the steps of one process, whose calls the other side has made in other steps.
  bool are_steps = false;

  bool Joins() const { return !target_ranks.empty(); }
  // All that the unit reads.
  std::span<const RunPlace> TargetPlaces() const { return Joins() ? target_ranks : std::span(&target, 1); }
  std::span<const RunPlace> GoldenPlaces() const { return Joins() ? golden_ranks : std::span(&golden, 1); }
};

// Which run is compared with which.
struct Plan {
  Source target;
  Source golden;
  std::optional<ShardSettings> sharding;  // Nothing: rank pairs with rank, whatever their layouts.
  std::vector<PlacePair> pairs;           // By step, then rank. Never empty.
  std::vector<std::string> gaps;          // Steps and ranks without a partner.
  std::vector<std::string> warnings;
  std::shared_ptr<const Plan>
      healthy;  // It pairs a run that is known to be sound with the same golden. It may be null.
};

// Inclusive ranges of numbers. Empty means all.
using Ranges = std::vector<std::pair<int64_t, int64_t>>;

// A step or rank without a number counts as 0.
bool IsAmong(std::optional<int64_t> number, const Ranges& ranges);

struct RunFilter {
  Ranges steps;
  Ranges ranks;
};

// Pairs steps and ranks by number. Unequal numbers pair only where a path chooses one and the other side has one.
// With `sharding`, the ranks are joined if the two layouts differ. Telling that takes reading one run of each side, and
// of equally many ranks the others too, if those two differ.
// Throws Error if nothing pairs.
Plan MakePlan(Source target, Source golden, const RunFilter& filter = {},
              std::optional<ShardSettings> sharding = std::nullopt);
// The runs of one source, each paired with itself.
Plan MakePlanOfOne(const Source& source, const RunFilter& filter);
Plan MakePlan(const Path& target, const Path& golden, const RunFilter& filter = {});

}  // namespace opdiff
