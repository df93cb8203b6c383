#include "read/distributed/file_sets.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/chunks.h"
#include "formats/tensors/distributed_checkpoint.h"
#include "formats/tensors/mindspore.h"
#include "formats/tensors/rank_files.h"

namespace opdiff {
namespace {

using Kind = FileSet::Kind;

constexpr std::string_view kMetadata = ".metadata";

// Cuts the last "WORD3", "WORD_3" or "WORD-3" out of a name, with a separator before it, and returns the 3.
std::optional<int64_t> TakeNumber(std::string& name, std::string_view word) {
  const size_t at = name.rfind(word);
  if (at == std::string::npos) return std::nullopt;
  const size_t first = std::min(name.find_first_not_of("_-", at + word.size()), name.size());
  const size_t end = std::min(name.find_first_not_of("0123456789", first), name.size());
  const std::optional<int64_t> number = ParseCount(std::string_view(name).substr(first, end - first));
  const size_t start = at > 0 && Contains("_-.", name.substr(at - 1, 1)) ? at - 1 : at;
  if (number) name.erase(start, end - start);
  return number;
}

// What "model_world_size_2_rank_0.pt" or "model-rank0-of-2.pt" says.
struct RankName {
  explicit RankName(const Path& path) : stem(path.stem()), rank(TakeNumber(stem, "rank")), family(stem) {
    ranks = TakeNumber(stem, "world_size");
    if (!ranks) ranks = TakeNumber(stem, "-of");
    stem.erase(0, stem.find_first_not_of("_-."));
    family += path.extension();
  }

  std::string stem;
  std::optional<int64_t> rank;
  std::string family;  // It is equal for the files of one set.
  std::optional<int64_t> ranks;
};

// The 3 of __3.metadata and of __3_0.distcp.
std::optional<int64_t> RankOfPart(const Path& path) {
  const std::string stem = path.stem();
  return stem.starts_with("__") ? ParseCount(Split(std::string_view(stem).substr(2), '_')[0]) : std::nullopt;
}

bool IsMetadata(const Path& path) {
  return path.filename() == kMetadata || (path.extension() == kMetadata && RankOfPart(path));
}

template <typename Test>
std::vector<Path> Take(std::vector<Path>& files, const Test& test) {
  std::vector<Path> taken;
  std::ranges::copy_if(files, std::back_inserter(taken), test);
  std::erase_if(files, test);
  return taken;
}

// Another program's .metadata is no pickle, and has no .distcp beside it.
void TakeDistributedCheckpoint(const Path& folder, std::vector<Path>& files, std::vector<FileSet>& sets) {
  const auto is_data = [](const Path& path) { return path.extension() == ".distcp"; };
  std::vector<Path> own = Take(files, IsMetadata);
  if (const Path whole = folder / kMetadata; IsFile(whole)) {
    if (std::ranges::any_of(files, is_data) || File(whole).FirstBytes(1) == "\x80") own.insert(own.begin(), whole);
  }
  if (own.empty()) return;
  std::ranges::move(Take(files, is_data), std::back_inserter(own));
  sets.push_back({Kind::kDistributedCheckpoint, "distcp", true, std::move(own)});
}

TensorFile ReadAndRelease(const Path& path, Depth depth) {
  const auto file = std::make_shared<File>(path);
  TensorFile content = ReadTensorFile(file, depth);
  file->Release();
  return content;
}

// The first file that can be read decides. Ranks' files without distributed tensors are not parts of anything.
bool HoldDistributedTensors(const std::vector<Path>& files) {
  for (const Path& path : files) {
    try {
      if (LooksLikeMindSporeCheckpoint(File(path))) return false;  // Opening it may take a pass for its CRC.
      return RanksBehind(ReadAndRelease(path, Depth::kTensors)).has_value();
    } catch (const Error&) {
      continue;
    }
  }
  return false;
}

void TakeRankFiles(std::vector<Path>& files, std::vector<FileSet>& sets) {
  std::map<std::string, std::vector<Path>> families;
  for (const Path& path : files) {
    if (!IsOneOf(path.extension().native(), {".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar"})) continue;
    if (const RankName name(path); name.rank) families[name.family].push_back(path);
  }
  // So many are saved activations, and looking into each here would cost more than comparing them.
  constexpr size_t kMostFamilies = 1000;
  if (families.size() > kMostFamilies) return;
  std::erase_if(families, [](const auto& family) { return !HoldDistributedTensors(family.second); });
  std::set<Path> taken;
  std::map<std::string, int> stems;
  for (const auto& [family, paths] : families) ++stems[RankName(paths[0]).stem];
  for (auto& [family, paths] : families) {
    const std::string stem = RankName(paths[0]).stem;
    const bool unique = stems[stem] == 1;
    const bool weights = unique && (stem == "model" || (families.size() == 1 && !Contains(stem, "optim")));
    taken.insert(paths.begin(), paths.end());
    sets.push_back({Kind::kRankFiles, !unique ? family : stem.empty() ? "ranks" : stem, weights, std::move(paths)});
  }
  std::erase_if(files, [&](const Path& path) { return taken.contains(path); });
}

bool IsUnconsolidated(const Path& path) {
  const std::string name = path.filename();
  const std::vector<std::string_view> words = Split(name, '-');
  return words.size() == 6 && words[0] == "shard" && ParseCount(words[1]) && words[2] == "model" &&
         path.extension() == ".safetensors";
}

// The job had at least `ranks`, and one more than the highest that is present.
void RequireAllRanks(const Path& example, const std::set<int64_t>& present, uint64_t ranks) {
  ranks = std::max(ranks, static_cast<uint64_t>(*present.rbegin()) + 1);
  if (present.size() == ranks) return;
  int64_t missing = 0;
  while (present.contains(missing)) ++missing;
  Fail("{}: is one of {} or more ranks' files, but that of rank {} is missing; copy the files of all ranks",
       example.native(), ranks, missing);
}

TensorFile ReadRankFiles(const FileSet& set, Depth depth, WorkerPool& pool) {
  std::vector<RankFile> files(set.files.size());
  pool.ForEachReading(files.size(), [&](size_t index) {
    const Path& path = set.files[index];
    files[index] = {RankName(path).rank.value_or(0), Printable(path.filename().native()), ReadAndRelease(path, depth)};
  });
  std::set<int64_t> present;
  auto ranks = static_cast<uint64_t>(RankName(set.files[0]).ranks.value_or(0));
  for (const RankFile& file : files) {
    present.insert(file.rank);
    ranks = std::max(ranks, RanksBehind(file.content).value_or(0));
  }
  RequireAllRanks(set.files[0], present, ranks);
  return JoinRankFiles(set.files[0].parent_path(), files);
}

// PyTorch too takes the metadata of the whole where there is one.
std::vector<Path> ChooseMetadata(const std::vector<Path>& files) {
  if (files[0].filename() == kMetadata) return {files[0]};
  std::vector<Path> chosen;
  std::set<int64_t> present;
  uint64_t ranks = 0;
  for (const Path& path : files) {
    const int64_t rank = RankOfPart(path).value_or(0);
    ranks = std::max(ranks, static_cast<uint64_t>(rank) + 1);
    if (IsMetadata(path) && present.insert(rank).second) chosen.push_back(path);
  }
  RequireAllRanks(files[0], present, ranks);
  return chosen;
}

TensorFile ReadCheckpointFolder(const FileSet& set, Depth depth, WorkerPool& pool) {
  const Path folder = set.files[0].parent_path();
  DistributedCheckpoint checkpoint{.origin = folder};
  std::set<Path> used;
  std::mutex mutex;
  for (const Path& path : ChooseMetadata(set.files)) {
    const auto file = std::make_shared<File>(path);
    file->Release();
    checkpoint.metadata.push_back(file);
    used.insert(path);
  }
  checkpoint.open = [&](const std::string& name, const std::function<void(const ByteRange&)>& use) {
    const Path path = folder / name;
    if (!IsFile(path)) Fail("{}: is missing; copy the files of all ranks", Printable(path.native()));
    const auto file = std::make_shared<File>(path);
    use(WholeOf(file));
    file->Release();
    const std::lock_guard lock(mutex);
    used.insert(path);
  };
  TensorFile content = ReadDistributedCheckpoint(checkpoint, depth, pool);
  std::vector<std::string> stale;
  for (const Path& path : set.files) {
    std::error_code ignored;
    if (!used.contains(path) && std::filesystem::file_size(path, ignored) > 0) stale.push_back(path.filename());
  }
  if (!stale.empty()) {
    content.notes.push_back(Format("{}: its metadata needs nothing of {}, so no loader would take that either",
                                   folder.native(), Listed(stale)));
  }
  return content;
}

// A listing reads no element, so nothing else would tell.
void NoteLostTensors(TensorFile& content) {
  std::vector<std::string_view> reasons;
  for (const NamedTensor& named : content.tensors) {
    if (!WhyLost(*named.tensor).empty()) reasons.push_back(WhyLost(*named.tensor));
  }
  if (!reasons.empty())
    content.notes.push_back(Format("{} ({} cannot be read)", reasons[0], Counted(reasons.size(), "tensor")));
}

}  // namespace

std::vector<FileSet> TakeFileSets(const Path& folder, std::vector<Path>& files) {
  std::vector<FileSet> sets;
  TakeDistributedCheckpoint(folder, files, sets);
  TakeRankFiles(files, sets);
  if (std::vector<Path> shards = Take(files, IsUnconsolidated); !shards.empty())
    sets.push_back({Kind::kUnconsolidated, "shard", true, std::move(shards)});
  return sets;
}

bool HoldsUnconsolidatedParts(const Path& folder) { return std::ranges::all_of(ListFolder(folder), IsUnconsolidated); }

TensorFile ReadFileSet(const FileSet& set, Depth depth, WorkerPool& pool) {
  // They do not state the shapes of the wholes, so nothing would tell that the last rank is missing.
  if (set.kind == Kind::kUnconsolidated) {
    Fail(
        "{}: is one rank's part of a distributed checkpoint in Hugging Face's form, which opdiff does not read; join "
        "the parts with PyTorch's consolidate_safetensors_files",
        set.files[0].native());
  }
  TensorFile content = (set.kind == Kind::kRankFiles ? ReadRankFiles : ReadCheckpointFolder)(set, depth, pool);
  if (depth == Depth::kTensors) NoteLostTensors(content);
  return content;
}

}  // namespace opdiff
