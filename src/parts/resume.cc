#include "parts/resume.h"

#include "base/fail.h"
#include "base/output_file.h"
#include "parts/division.h"
#include "parts/part_file.h"
#include "parts/saved.h"

namespace opdiff {
namespace {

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
