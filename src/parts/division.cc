// Divides a comparison into parts, and measures one of them unless an earlier command has finished it.

#include "parts/division.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/format.h"
#include "base/output_file.h"
#include "compare/hints.h"
#include "formats/zip/deflate.h"
#include "opdiff/error.h"
#include "opdiff/version.h"
#include "parts/part_file.h"
#include "parts/saved.h"

namespace opdiff {
namespace {

// A digest changes when an input does. It guards against slips, not forgery, and FNV-1a is the same on every machine.
class Digest {
 public:
  uint64_t value() const { return value_; }

  void Add(uint64_t number) { Mix({reinterpret_cast<const char*>(&number), sizeof(number)}); }
  void Add(std::string_view text) {
    Add(text.size());
    Mix(text);
  }

  // A folder's own time says only that something was saved in it.
  void AddStamp(const Path& path, bool with_status_time) {
    Add(path.native());
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    Add(status.st_size);
    Add(status.st_mtim);
    if (with_status_time) Add(status.st_ctim);
  }

  void AddContent(const Path& path) {
    constexpr uint64_t kPieceBytes = 1 << 20;
    if (!IsFile(path)) return;
    const File file(path);
    for (uint64_t offset = 0; offset < file.size_bytes(); offset += kPieceBytes)
      Add(Crc32(file.ReadString(offset, std::min(kPieceBytes, file.size_bytes() - offset))));
  }

 private:
  void Add(const timespec& time) {
    Add(time.tv_sec);
    Add(time.tv_nsec);
  }

  void Mix(std::string_view bytes) {
    for (const char byte : bytes) value_ = (value_ ^ static_cast<uint8_t>(byte)) * 0x100000001b3U;
  }

  uint64_t value_ = 0xcbf29ce484222325U;
};

// The status time also tells of a file that has become readable, or was replaced by one with an older time.
void AddFilesOf(const Source& source, const RunPlace& place, Digest& digest) {
  digest.AddStamp(place.path, true);
  try {
    for (const Path& file : source.reader->ListFiles(place)) digest.AddStamp(file, true);
  } catch (const Error& error) {
    digest.Add(error.what());
  }
}

// Digests the content of the files that the options name.
uint64_t DigestOfHints(const CompareOptions& options, const HintFiles& hints) {
  Digest digest;
  for (const HintUse::Listing& listing : hints.Use().listings) digest.AddContent(listing.path);
  digest.AddContent(options.right_matmul);
  if (!options.pairs.empty()) digest.AddContent(options.pairs);
  for (const Path& matrix : hints.matmul().matrix_paths()) digest.AddContent(matrix);
  for (const Path& graph : {options.graphs.target, options.graphs.quantization, options.graphs.golden})
    digest.AddContent(graph);
  return digest.value();
}

// Digests which run pairs with which, and the size and time of each one's main file. Every part works it out.
uint64_t DigestOfPlan(const Plan& plan) {
  Digest digest;
  for (const PlacePair& pair : plan.pairs) {
    digest.Add(pair.target.id.ToString());
    for (const RunPlace& place : pair.TargetPlaces()) digest.AddStamp(place.path, false);
    for (const RunPlace& place : pair.GoldenPlaces()) digest.AddStamp(place.path, false);
  }
  for (const std::string& gap : plan.gaps) digest.Add(gap);
  return digest.value();
}

// Digests the size and times of all files of these units, and reads none of them.
uint64_t DigestOfFiles(const Plan& plan, std::span<const size_t> units, WorkerPool& pool) {
  std::vector<Digest> digests(units.size());
  pool.ForEach(units.size(), [&](size_t index) {
    const PlacePair& pair = plan.pairs[units[index]];
    for (const RunPlace& place : pair.TargetPlaces()) AddFilesOf(plan.target, place, digests[index]);
    for (const RunPlace& place : pair.GoldenPlaces()) AddFilesOf(plan.golden, place, digests[index]);
  });
  Digest all;
  for (const Digest& digest : digests) all.Add(digest.value());
  return all.value();
}

struct Share {
  std::vector<size_t> own;
  std::vector<size_t> earlier;  // The steps of the same rank that its blame may depend on.
};

// Where the `index`th of `count` even stretches of `size` items starts.
size_t Start(size_t index, size_t count, size_t size) { return (index * size + count - 1) / count; }

// A part gets whole ranks while there are enough. Otherwise each rank gets some of the parts, which share its steps.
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
  if (!source.traits.in_rank_folders || !source.lists_ranks || !std::ranges::all_of(source.runs, numbered)) {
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

bool IsFinished(const Path& path, const PartHead& head) {
  try {
    return Encode(PartReader(path).head()) == Encode(head);
  } catch (const Error&) {
    return false;
  }
}

// If one node cannot plan, nothing else tells the merge that its part is of an earlier job. The part is not removed,
// as the cause may be a slip in the command.
Division PlanOrSetAside(const CompareOptions& options, bool node_local, const Path& path, WorkerPool& pool) {
  try {
    return {options, "--part", node_local, pool};
  } catch (const Error& error) {
    if (!node_local || !IsFile(path)) throw;
    const Path aside = Path(path).concat(".old");
    std::error_code failure;
    std::filesystem::rename(path, aside, failure);
    if (failure) Fail("{}. Remove {}, which is from before, so that no merge takes it", error.what(), path.native());
    Fail("{}. The part from before is now {}, so that no merge takes it", error.what(), aside.native());
  }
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
    plan_ = MakePlan(sides, options);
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
  CompareOptions of_all_ranks = options_;
  of_all_ranks.runs.ranks.clear();
  plan_ = MakePlan(sides, of_all_ranks);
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

Earlier KeepIfFinished(const Path& path, const PartHead& head) {
  if (!IsFile(path)) return Earlier::kAbsent;
  if (IsFinished(path, head)) return Earlier::kFinished;
  std::error_code error;
  std::filesystem::remove(path, error);
  if (error) FailToWrite(path, error.value());
  return Earlier::kStale;
}

SavedPart SavePart(const CompareOptions& options, PartNumber number, bool node_local, const Path& folder,
                   WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(folder);
  const Path path = folder / number.FileName();
  const Division division = PlanOrSetAside(options, node_local, path, pool);
  const PartHead head = division.HeadOf(number);
  const Earlier earlier = KeepIfFinished(path, head);
  if (earlier != Earlier::kFinished) division.Measure(head, path, progress);
  return {path, head.units.size(), earlier};
}

}  // namespace opdiff
