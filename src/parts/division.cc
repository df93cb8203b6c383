#include "parts/division.h"

#include <algorithm>

#include "base/fail.h"
#include "opdiff/version.h"
#include "parts/digests.h"
#include "parts/part_file.h"

namespace opdiff {
namespace {

struct Share {
  std::vector<size_t> own;
  std::vector<size_t> earlier;  // The steps of the same rank that its blame may depend on.
};

// Where the `index`th of `count` even stretches of `size` items starts.
size_t Start(size_t index, size_t count, size_t size) { return (index * size + count - 1) / count; }

// Whole ranks, while there are enough. Else each rank gets some of the parts, which share its steps.
Share ShareOf(const std::vector<std::vector<size_t>>& by_rank, PartNumber number) {
  Share share;
  const size_t ranks = by_rank.size();
  if (number.count <= ranks) {
    for (size_t rank = Start(number.index, number.count, ranks); rank < Start(number.index + 1, number.count, ranks);
         ++rank)
      share.own.insert(share.own.end(), by_rank[rank].begin(), by_rank[rank].end());
    std::ranges::sort(share.own);
  } else if (ranks > 0) {
    const size_t rank = number.index * ranks / number.count;
    const size_t first_part = Start(rank, ranks, number.count);
    const size_t parts = Start(rank + 1, ranks, number.count) - first_part;
    const std::vector<size_t>& steps = by_rank[rank];
    const auto start = [&](size_t part) {
      return steps.begin() + static_cast<ptrdiff_t>(Start(part - first_part, parts, steps.size()));
    };
    share.own.assign(start(number.index), start(number.index + 1));
    if (!share.own.empty()) share.earlier.assign(steps.begin(), start(number.index));
  }
  return share;
}

const CompareOptions& OfDumps(const CompareOptions& options, std::string_view flag) {
  if (HasModelSide(options))
    Fail("{}: is compared as a model, which has no steps or ranks to share, so {} has no use; leave it out",
         options.target.native(), flag);
  return options;
}

SeenSide SeenOf(const Source& source) {
  const auto numbered = [](const RunPlace& place) { return place.id.rank.has_value(); };
  if (source.IsAscend() || !source.lists_ranks || !std::ranges::all_of(source.runs, numbered)) {
    Fail(
        "{}: holds no folders named rank<number>, by which --node-local tells one node's runs from another's; give the "
        "dump's root or a step's folder, or leave --node-local out",
        source.path.native());
  }
  SeenSide seen{.path = source.path, .lists_steps = source.lists_steps};
  for (const RunPlace& place : source.runs) {
    std::error_code error;
    const uint64_t size_bytes = std::filesystem::file_size(place.path, error);
    seen.runs.push_back({place.id, error ? 0 : size_bytes});
  }
  return seen;
}

Job JobOf(const CompareOptions& options, const HintFiles& hints, bool node_local) {
  return {.version = std::string(Version()),
          .invocation = InvocationOf(options),
          .hints = DigestOfHints(options, hints),
          .node_local = node_local,
          .include = options.settings.include,
          .ignore = options.settings.ignore,
          .explain = options.settings.explain,
          .tolerances = options.settings.tolerances,
          .steps = options.runs.steps,
          .ranks = options.runs.ranks};
}

}  // namespace

Division::Division(const CompareOptions& options, std::string_view flag, bool node_local, WorkerPool& pool)
    : options_(OfDumps(options, flag)),
      pool_(pool),
      hints_(options),
      common_{.job = JobOf(options, hints_, node_local)} {
  const Sides sides = FindSides(options);
  if (node_local) {
    PlanForNode(sides);
  } else {
    plan_ = MakePlan(sides.target, sides.golden, options.runs, options.settings.sharding);
    common_.job.inputs = DigestOfPlan(plan_);
    common_.gaps = plan_.gaps;
  }
  by_rank_ = UnitsByRank(plan_);
  common_.unit_count = plan_.pairs.size();
  common_.warnings = plan_.warnings;
  common_.all_ranks = RanksOf(sides.target);
}

// What lacks a partner here may have one on another node, so the gaps are left to the merge. Nor is it a mistake if
// this node has none of the ranks that were asked for.
void Division::PlanForNode(const Sides& sides) {
  common_.target = SeenOf(sides.target);
  common_.golden = SeenOf(sides.golden);
  plan_ = MakePlan(sides.target, sides.golden, {.steps = options_.runs.steps}, options_.settings.sharding);
  if (std::ranges::any_of(plan_.pairs, &PlacePair::Joins)) {
    Fail(
        "{}: is laid out otherwise than {}, and ranks that are joined must be on one disk; gather them, and leave "
        "--node-local out",
        options_.target.native(), options_.golden.native());
  }
  const Ranges& ranks = options_.runs.ranks;
  std::erase_if(plan_.pairs,
                [&](const PlacePair& pair) { return !ranks.empty() && !IsAmong(pair.target.id.rank, ranks); });
}

PartHead Division::HeadOf(PartNumber number) const {
  PartHead head = common_;
  head.job.parts = number.count;
  head.index = number.index;
  Share share = ShareOf(by_rank_, head.job.node_local ? PartNumber() : number);
  for (const size_t unit : share.own) head.units.push_back({unit, plan_.pairs[unit].target.id});
  share.earlier.insert(share.earlier.end(), share.own.begin(), share.own.end());
  head.files = DigestOfFiles(plan_, share.earlier, pool_);
  return head;
}

void Division::Measure(const PartHead& head, const Path& path, Progress* progress) const {
  std::vector<size_t> units(head.units.size());
  std::ranges::transform(head.units, units.begin(), &PartHead::Unit::order);
  PartWriter writer(path, head, pool_);
  const UnitOutlets outlets{ObserveFor(writer, pool_), [&](const UnitRecord& record) { writer.AddRecord(record); }};
  CompareUnits(plan_, units, options_.settings, hints_, outlets, pool_, progress);
  writer.Commit();
}

}  // namespace opdiff
