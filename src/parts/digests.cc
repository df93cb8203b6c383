#include "parts/digests.h"

#include <sys/stat.h>

#include <algorithm>

#include "formats/zlib_stream.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

// FNV-1a, which is the same on every machine.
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
  if (source.kind == SourceKind::kFrameworkDump) {
    for (const char* name : {"stack.json", "construct.json"}) digest.AddStamp(place.path.parent_path() / name, true);
  }
  try {
    for (const Path& file : ListTensorFiles({source.path, source.kind, {place}})) digest.AddStamp(file, true);
  } catch (const Error& error) {
    digest.Add(error.what());
  }
}

}  // namespace

uint64_t DigestOfHints(const CompareOptions& options, const HintFiles& hints) {
  Digest digest;
  for (const HintUse::Listing& listing : hints.Use().listings) digest.AddContent(listing.path);
  digest.AddContent(options.right_matmul);
  for (const Path& matrix : hints.matmul().matrix_paths()) digest.AddContent(matrix);
  for (const Path& graph : {options.graphs.target, options.graphs.quantization, options.graphs.golden})
    digest.AddContent(graph);
  return digest.value();
}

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

}  // namespace opdiff
