#include "read/loose_tensors.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "run/weight_names.h"

namespace opdiff {
namespace {

bool IsTensorFile(const Path& path) {
  const std::string suffix = Lowercase(path.extension().native());
  // A file with one of these names counts even if it is damaged, so that it is reported.
  for (const std::string_view known : {".pt", ".pth", ".npy", ".npz", ".safetensors"}) {
    if (suffix == known) return true;
  }
  try {
    // Any zip file looks like a tensor file, so the suffix must not speak against it.
    const bool open_suffix = suffix.empty() || suffix == ".bin" || suffix == ".ckpt" || suffix == ".tensor";
    return open_suffix && LooksLikeTensorFile(File(path));
  } catch (const Error&) {
    return false;
  }
}

// The 4 of "NAME-00001-of-00004.SUFFIX".
std::optional<int64_t> ShardCount(const Path& path) {
  if (path.extension() == ".npy" || path.extension() == ".npz") return std::nullopt;  // A batch, say.
  const std::string stem = path.stem();
  const size_t of = stem.rfind("-of-");
  return of == std::string::npos ? std::nullopt : ParseCount(stem.substr(of + 4));
}

bool IsWeightFile(const Path& path) {
  return ShardCount(path) || path.filename() == "model.safetensors" || path.filename() == "pytorch_model.bin";
}

void Collect(const Path& folder, std::set<Path>& above, std::vector<Path>& files) {
  std::error_code ignored;
  const auto [place, is_new] = above.insert(std::filesystem::canonical(folder, ignored));
  if (!is_new) return;  // A link back to an enclosing folder.
  for (const Path& entry : ListFolder(folder)) {
    if (IsFolder(entry)) {
      Collect(entry, above, files);
    } else if (IsTensorFile(entry)) {
      files.push_back(entry);
    }
  }
  above.erase(place);
}

// A model's parts may have folders of their own. A trainer's earlier checkpoints are no part of it.
bool IsPartOfCheckpoint(const Path& file, const Path& folder) {
  return IsWeightFile(file) && !file.lexically_relative(folder).parent_path().native().starts_with("checkpoint");
}

struct TensorFiles {
  std::vector<Path> files;
  bool checkpoint = false;
  std::vector<std::string> left_out;  // Of a checkpoint: the files that are not its weights.
};

TensorFiles ListTensorFiles(const Path& folder) {
  std::set<Path> above;
  std::vector<Path> all;
  Collect(folder, above, all);
  const auto marks_checkpoint = [&](const Path& file) {
    return IsWeightFile(file) && file == folder / file.filename();
  };
  if (std::ranges::none_of(all, marks_checkpoint)) return {.files = std::move(all)};
  TensorFiles found{.checkpoint = true};
  std::set<Path> with_safetensors;
  for (const Path& file : all) {
    if (!IsPartOfCheckpoint(file, folder)) {
      found.left_out.push_back(file.lexically_relative(folder));
      continue;
    }
    found.files.push_back(file);
    if (file.extension() == ".safetensors") with_safetensors.insert(file.parent_path());
  }
  // A model's folder often has its weights in both formats.
  std::erase_if(found.files, [&](const Path& file) {
    return file.extension() != ".safetensors" && with_safetensors.contains(file.parent_path());
  });
  return found;
}

bool MostlyNumbered(const std::vector<LooseValue>& tensors) {
  const auto numbered = [](const LooseValue& loose) {
    return loose.name.find_first_of("0123456789") != std::string::npos;
  };
  return 2 * std::ranges::count_if(tensors, numbered) > std::ssize(tensors);
}

// Numbered names that are not those of weights (layer1, hidden.2) are taken for successive activations.
bool LooksLikeActivations(const std::vector<LooseValue>& tensors) {
  const auto is_weight = [](const LooseValue& loose) { return NamesWeight(loose.name); };
  return MostlyNumbered(tensors) && std::ranges::none_of(tensors, is_weight);
}

TensorFile ReadAndRelease(const Path& path) {
  const auto file = std::make_shared<File>(path);
  TensorFile content = ReadTensorFile(file);
  file->Release();
  return content;
}

void NoteWhatWasLeftOut(const Path& file, const TensorFile& content, Run& run) {
  for (const std::string& note : content.notes) run.warnings.push_back(note);
  std::vector<std::string> data;
  std::vector<std::string> others;
  for (const SkippedItem& item : content.skipped) {
    (item.is_data ? data : others).push_back(Format("{} ({})", item.key, item.reason));
  }
  if (!others.empty()) run.warnings.push_back(Format("{}: not read as tensors: {}", file.native(), Listed(others)));
  // If both sides hold it, no unpaired tensor would tell.
  if (!data.empty()) {
    run.gaps.push_back(
        Format("{}: cannot read {}; save plain tensors or arrays of a common dtype", file.native(), Listed(data)));
  }
}

void CheckCheckpoint(const TensorFiles& found, Run& run) {
  // If both sides lack the same shard, no unpaired tensor would tell.
  std::map<Path, std::vector<Path>> by_folder;
  for (const Path& file : found.files) by_folder[file.parent_path()].push_back(file);
  for (const auto& [place, files] : by_folder) {
    if (const int64_t shards = ShardCount(files.front()).value_or(0); std::ssize(files) < shards) {
      run.gaps.push_back(
          Format("{}: has only {} of the {} shards; copy the others", place.native(), files.size(), shards));
    }
  }
  if (found.left_out.empty()) return;
  run.warnings.push_back(Format("{}: is a checkpoint, so only its weights are compared, not {}; give those by name",
                                run.origin, Listed(found.left_out)));
}

void AddOperators(std::vector<LooseValue> values, Run& run) {
  run.detail = Detail::kElements;
  run.saved_by_hand = true;
  std::stable_sort(values.begin(), values.end(),
                   [](const LooseValue& a, const LooseValue& b) { return NaturalLess(a.name, b.name); });
  std::vector<std::function<TensorPtr()>> by_id;
  for (LooseValue& loose : values) {
    Value value{.role = Role::kOutput};
    if (loose.open) {
      value.file = run.Keep(loose.file.empty() ? run.origin : loose.file);
      value.signature = run.Intern(ValueKind::kTensor, "tensor", loose.dtype_name, loose.shape);
    } else {
      value.scalar = Scalar::Text(run.Keep(loose.text), Scalar::Type::kList);
      value.signature = run.Intern(ValueKind::kOther, "object", "", {});
    }
    const std::string_view name = run.Keep(loose.name);
    run.Add({.name = name, .stem = name, .type = name, .kind = OpKind::kSaved}, {&value, 1});
    by_id.push_back(std::move(loose.open));
  }
  run.open = [by_id = std::move(by_id)](const Value& value) { return by_id[value.id](); };
}

}  // namespace

std::vector<Path> FindTensorFiles(const Path& folder) { return ListTensorFiles(folder).files; }

Run ReadLooseTensors(const Path& path, WorkerPool& pool) {
  const bool is_folder = IsFolder(path);
  const TensorFiles found = is_folder ? ListTensorFiles(path) : TensorFiles{.files = {path}};
  const std::vector<Path>& files = found.files;
  std::vector<TensorFile> contents(files.size());
  std::vector<std::string> failures(files.size());
  pool.ForEachReading(files.size(), [&](size_t index) {
    try {
      contents[index] = ReadAndRelease(files[index]);
    } catch (const Error& error) {
      failures[index] = error.what();
    }
  });

  Run run;
  run.origin = path.native();
  std::vector<LooseValue> tensors;
  for (size_t index = 0; index < files.size(); ++index) {
    if (!failures[index].empty()) run.gaps.push_back(failures[index]);
    NoteWhatWasLeftOut(files[index], contents[index], run);
    Path relative = is_folder ? files[index].lexically_relative(path) : Path();
    const std::string stem = found.checkpoint ? relative.parent_path() : relative.replace_extension();
    for (const NamedTensor& named : contents[index].tensors) {
      const std::string name = stem + (stem.empty() || named.key.empty() ? "" : ".") + named.key;
      tensors.push_back({.name = name.empty() ? "tensor" : name,
                         .dtype_name = std::string(Name(named.tensor->dtype())),
                         .shape = named.tensor->shape(),
                         .open = [tensor = named.tensor] { return tensor; },
                         .file = files[index].filename()});
    }
  }
  if (tensors.empty()) throw Error(run.gaps.empty() ? run.origin + ": holds no tensor" : run.gaps.front());
  if (found.checkpoint) CheckCheckpoint(found, run);
  run.independent = found.checkpoint || (!is_folder && !LooksLikeActivations(tensors));
  if (!run.independent && tensors.size() > 1 && !MostlyNumbered(tensors)) {
    // Without the path, so that two such folders give one warning.
    run.warnings.emplace_back(
        "a folder's tensors are taken for successive activations, but these lack numbers, so the order is alphabetical "
        "and only a guess; start each file's name with its place in the run");
  }
  AddOperators(std::move(tensors), run);
  return run;
}

Run MakeLooseRun(std::string origin, std::vector<LooseValue> values, bool checkpoint) {
  Run run;
  run.origin = std::move(origin);
  run.independent = checkpoint || !LooksLikeActivations(values);
  AddOperators(std::move(values), run);
  return run;
}

}  // namespace opdiff
