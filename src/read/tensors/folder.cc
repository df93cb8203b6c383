#include "read/tensors/folder.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/json_members.h"
#include "read/side_files.h"

namespace opdiff {
namespace {

bool IsCheckpointIndex(const Path& path) { return path.native().ends_with(".index.json"); }

bool StartsAsTensorFile(const Path& path) {
  // Each item of a distributed checkpoint is a .pt file without a name, so one item must not pass for the whole.
  if (path.extension() == ".distcp") return false;
  try {
    return LooksLikeTensorFile(File(path));
  } catch (const Error&) {
    return false;
  }
}

// "model-00001-of-00004.safetensors" is one of 4 of the family "model".
struct Shard {
  std::string family;
  int64_t count = 0;

  auto operator<=>(const Shard&) const = default;
};

std::optional<Shard> ParseShard(const Path& path) {
  if (path.extension() == ".npy" || path.extension() == ".npz") return std::nullopt;  // A batch, say.
  const std::string stem = path.stem();
  const size_t of = stem.rfind("-of-");
  const std::optional<int64_t> count = of == std::string::npos ? std::nullopt : ParseCount(stem.substr(of + 4));
  if (!count) return std::nullopt;
  return Shard{stem.substr(0, of == 0 ? 0 : stem.rfind('-', of - 1)), *count};
}

// "model" for model.safetensors, for its shards and for their index.
std::string FamilyOf(const Path& path) {
  if (IsCheckpointIndex(path)) return path.stem().stem().stem();
  const std::optional<Shard> shard = ParseShard(path);
  return shard ? shard->family : path.stem().native();
}

bool IsWeightFile(const Path& path) {
  constexpr std::string_view kNames[] = {"model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.bin",
                                         "diffusion_pytorch_model.safetensors", "quant_model_weights.safetensors"};
  return ParseShard(path) || std::ranges::count(kNames, path.filename().native()) > 0;
}

// A model's folder often has its weights in several formats, of which a loader takes the one of the lowest rank.
struct Alternative {
  std::string family;
  int rank = 0;
  bool readable = false;
};

Alternative AlternativeOf(const Path& path) {
  const std::string family = FamilyOf(path);
  if (family == "tf_model" || family == "flax_model" || family == "rust_model") return {"model", 3};
  if (path.extension() == ".gguf") return {"model", 2, true};
  const Path suffix = (IsCheckpointIndex(path) ? path.stem().stem() : path).extension();
  if ((suffix != ".bin" && suffix != ".safetensors") || !(IsWeightFile(path) || IsCheckpointIndex(path))) return {};
  return {family == "pytorch_model" ? "model" : family, suffix == ".bin" ? 1 : 0, true};
}

// Nothing if the JSON has no weight_map, and so is an index of something else.
std::optional<TensorFolder::Index> ReadIndex(const Path& path) {
  TensorFolder::Index index{path};
  bool has_map = false;
  const auto add = [&](const JsonNode& entry) {
    if (!entry.Is(JsonType::kString) || !StaysInFolder(entry.leaf.text)) {
      Fail("{}: \"{}\" of its weight_map names no file in this folder; copy or save the checkpoint again",
           path.native(), Printable(entry.key, 100));
    }
    index.file_by_key[std::string(entry.key)] = (path.parent_path() / entry.leaf.text).lexically_normal();
  };
  const auto note = [&](const JsonNode& member) { has_map = has_map || member.key == "weight_map"; };
  if (const auto fault = ReadJsonMembers(File(path), {note, "weight_map", add}))
    Fail("{}: {}; copy or save the checkpoint again", path.native(), fault->what);
  return has_map ? std::optional(std::move(index)) : std::nullopt;
}

class Lister {
 public:
  explicit Lister(TensorFolder& found) : found_(found) {}

  void AddFolder(const Path& folder) {
    std::error_code ignored;
    const auto [place, is_new] = above_.insert(std::filesystem::canonical(folder, ignored));
    if (!is_new) return;  // A link back to an enclosing folder.
    // Links that lead to each other's folders would make the walk exponential.
    constexpr int kMostVisits = 16;
    if (++visits_[*place] > kMostVisits)
      Fail("{}: is reached through over {} links; give a folder without them", folder.native(), kMostVisits);
    std::vector<Path> files;
    std::vector<Path> folders;
    for (Path& entry : ListFolder(folder)) (IsFolder(entry) ? folders : files).push_back(std::move(entry));
    AddFiles(folder, std::move(files));
    for (const Path& below : folders) {
      const std::string name = below.filename();
      // PyTorch leaves the ranks' parts in "sharded" when it consolidates them.
      const bool earlier = found_.checkpoint && ((name.starts_with("checkpoint-") && ParseCount(name.substr(11))) ||
                                                 (name == "sharded" && HoldsUnconsolidatedParts(below)));
      earlier ? LeaveOut(below) : AddFolder(below);
    }
    above_.erase(place);
  }

  // The files of one folder.
  void AddFiles(const Path& folder, std::vector<Path> files) {
    LeaveOutOtherFormats(files);
    const size_t members_before = found_.members.size();
    std::set<std::string> indexed_families;
    for (const Path& file : files) {
      if (IsCheckpointIndex(file)) AddIndexed(file, indexed_families);
    }
    const bool has_index = !indexed_families.empty();
    // A folder of several GGUF models, one for each type, is no one checkpoint.
    std::set<std::string> ggufs;
    for (const Path& file : files) {
      if (file.extension() == ".gguf") ggufs.insert(FamilyOf(file));
    }
    // An index that was given by its path stands only for the files that it names.
    std::vector<FileSet> sets = !above_.empty() ? TakeFileSets(folder, files) : std::vector<FileSet>();
    bool has_weights = has_index || std::ranges::any_of(files, IsWeightFile);
    for (FileSet& set : sets) {
      const bool weights = set.weights && !has_weights;
      has_weights = has_weights || weights;
      found_.members.push_back({set.files[0], Relative(weights ? folder : folder / set.name), weights, SIZE_MAX, set});
    }
    std::map<Shard, int64_t> shards;
    for (const Path& file : files) {
      if (indexed_.contains(file.lexically_normal())) continue;
      const std::optional<Shard> shard = ParseShard(file);
      if (shard && indexed_families.contains(shard->family)) {
        LeaveOut(file);
      } else if (HasTensorSuffix(file) || (!NamesNoResults(file) && StartsAsTensorFile(file))) {
        const bool weights = !has_index && (file.extension() == ".gguf" ? ggufs.size() == 1 : IsWeightFile(file));
        found_.members.push_back({file, Relative(weights ? folder : Path(file).replace_extension()), weights});
        if (shard) ++shards[*shard];
      } else if (!NamesNoResults(file)) {
        found_.others.push_back(file);
      }
    }
    // If both sides lack the same shard, no unpaired tensor would tell.
    for (const auto& [shard, present] : shards) {
      if (present >= shard.count) continue;
      found_.gaps.push_back(
          Format("{}: has only {} of the {} shards; copy the others", folder.native(), present, shard.count));
    }
    if (members_before > 0 || folder != found_.root) return;
    found_.checkpoint = has_index || std::ranges::any_of(found_.members, &TensorFolder::Member::weights);
  }

 private:
  std::string Relative(const Path& path) const {
    return path == found_.root ? "" : path.lexically_normal().lexically_relative(found_.root.lexically_normal());
  }

  void LeaveOut(const Path& path) { found_.left_out.push_back(Relative(path)); }

  void LeaveOutOtherFormats(std::vector<Path>& files) {
    std::map<std::string, int> best;
    for (const Path& file : files) {
      const Alternative own = AlternativeOf(file);
      if (!own.readable) continue;
      int& rank = best.try_emplace(own.family, own.rank).first->second;
      rank = std::min(rank, own.rank);
    }
    std::erase_if(files, [&](const Path& file) {
      const Alternative own = AlternativeOf(file);
      const bool second = best.contains(own.family) && own.rank > best.at(own.family);
      if (second) LeaveOut(file);
      return second;
    });
  }

  void AddIndexed(const Path& path, std::set<std::string>& families) {
    std::optional<TensorFolder::Index> index = ReadIndex(path);
    if (!index) return;
    indexed_.insert(path.lexically_normal());
    families.insert(FamilyOf(path));
    std::vector<std::string> missing;
    for (const auto& [key, file] : index->file_by_key) {
      if (!indexed_.insert(file).second) continue;
      if (const std::optional<Shard> shard = ParseShard(file)) families.insert(shard->family);
      if (IsFile(file)) {
        found_.members.push_back({file, Relative(path.parent_path()), true, found_.indices.size()});
      } else {
        missing.push_back(Relative(file));
      }
    }
    if (!missing.empty())
      found_.gaps.push_back(
          Format("{}: names {}, which the folder lacks; copy all shards", path.native(), Listed(missing)));
    found_.indices.push_back(std::move(*index));
  }

  TensorFolder& found_;
  std::set<Path> above_;
  std::map<Path, int> visits_;
  std::set<Path> indexed_;  // The indices too.
};

}  // namespace

bool StandsForSeveralFiles(const Path& path) {
  return IsCheckpointIndex(path) || (path.extension() == ".gguf" && ParseShard(path));
}

TensorFolder ListTensorFolder(const Path& path) {
  const bool is_folder = IsFolder(path);
  const Path index = path.has_parent_path() ? path : "." / path;
  TensorFolder found{.root = is_folder ? path : index.parent_path()};
  if (!found.root.has_filename() && found.root.has_relative_path()) found.root = found.root.parent_path();
  if (is_folder) {
    Lister(found).AddFolder(found.root);
  } else if (IsCheckpointIndex(path)) {
    Lister(found).AddFiles(found.root, {index});
  } else {
    std::vector<Path> parts = ListFolder(found.root);
    std::erase_if(parts, [&](const Path& file) {
      return file.extension() != path.extension() || ParseShard(file) != ParseShard(path);
    });
    Lister(found).AddFiles(found.root, std::move(parts));
  }
  std::ranges::stable_sort(found.members, [](const TensorFolder::Member& a, const TensorFolder::Member& b) {
    return NaturalLess(a.prefix, b.prefix);
  });
  return found;
}

}  // namespace opdiff
