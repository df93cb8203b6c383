#include "read/raw/beside.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "formats/foreign_formats.h"
#include "read/side_files.h"
#include "read/tensors/folder.h"
#include "read/tensors/reader.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

struct RawFile {
  Path path;
  std::string name;  // Its path in the folder.
  std::string key;   // What its tensor is called.
  TensorPtr tensor;  // It is null if a namesake leaves no type or several, and `gap` then says so.
  std::string gap;
};

bool IsRaw(const Path& path) try {
  return IsOneOf(Lowercase(path.extension().native()), {".bin", ".raw", ".dat"}) && !NamesNoResults(path) &&
         !LooksLikeTensorFile(File(path)) && !DescribeForeign(path);
} catch (const Error&) {
  return false;  // Its reader reports it.
}

std::vector<RawFile> ListRawFiles(const Path& path) try {
  if (!IsFolder(path)) return IsRaw(path) ? std::vector<RawFile>{{path, path.filename()}} : std::vector<RawFile>();
  const TensorFolder folder = ListTensorFolder(path);
  std::vector<RawFile> files;
  for (const Path& file : folder.others) {
    if (IsRaw(file)) files.push_back({file, file.lexically_relative(folder.root)});
  }
  std::ranges::sort(files, NaturalLess, &RawFile::name);
  return files;
} catch (const Error&) {
  return {};
}

using Signatures = std::map<std::string, Signature, std::less<>>;

bool IsLoose(const Source& source) { return source.traits.naming == Naming::kKeys && source.runs.size() == 1; }

// The shapes and types of a source's loose tensors, by name. There are none if it cannot be read.
Signatures SignaturesOf(const std::function<Source()>& find) try {
  const Source source = find();
  if (!IsLoose(source)) return {};
  WorkerPool pool(1);
  const Run run = source.reader->Read(source.runs[0], {}, pool, nullptr);
  Signatures signatures;
  for (const Operator& op : run.ops) {
    if (op.values.size() != 1 || !op.values[0].dtype() || !IsSavedTensor(run, op.values[0].op)) continue;
    const Value& value = op.values[0];
    signatures.emplace(op.name,
                       Signature{.dtype = value.dtype(), .shape = value.shape(), .elements = value.elements()});
  }
  return signatures;
} catch (const Error&) {
  return {};
}

// The namesake's own type goes first. Failing that, a float may be of another width, and so may an index.
std::vector<DType> TypesOf(uint64_t size_bytes, DType like, uint64_t elements) {
  if (elements * SizeOf(like) == size_bytes) return {like};
  std::vector<DType> types;
  if (IsFloat(like)) types = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};
  if (like == DType::kInt32 || like == DType::kInt64) types = {DType::kInt32, DType::kInt64};
  std::erase_if(types, [&](DType type) { return elements * SizeOf(type) != size_bytes; });
  return types;
}

void Interpret(std::string_view namesake, const Signature& like, RawFile& raw) {
  const auto file = std::make_shared<File>(raw.path);
  file->Release();
  const std::vector<DType> types = TypesOf(file->size_bytes(), like.dtype.value(), like.elements);
  if (types.size() == 1) {
    raw.tensor = MakeStridedTensor(file, {types[0], like.shape});
    return;
  }
  raw.gap =
      Format("{}: has {}, which for the shape {} of {} {}; save it as .npy, or leave it out with --ignore",
             raw.path.native(), Counted(file->size_bytes(), "byte"), ShapeText(like.shape), Printable(namesake, 100),
             types.empty() ? "fits no type" : Format("could be {} or {}", Name(types[0]), Name(types[1])));
}

// Adds the raw files to what another reader finds in the same folder, if anything.
class RawReader final : public Reader {
 public:
  RawReader(std::optional<Source> rest, std::vector<RawFile> files)
      : Reader(rest ? rest->traits : SourceTraits{}), rest_(std::move(rest)), files_(std::move(files)) {}

  std::optional<Source> Recognise(const Path& path) const override {
    Source source = rest_ ? *rest_ : OneRun(path, path);
    source.reader = shared_from_this();
    std::vector<std::string> guesses;
    for (const RawFile& raw : files_) {
      if (!raw.tensor) continue;
      guesses.push_back(Format("{} as {} {}", raw.name, Name(raw.tensor->dtype()), ShapeText(raw.tensor->shape())));
    }
    if (!guesses.empty()) {
      source.warnings.push_back(
          Format("{}: going by sizes and by tensors of the same names, read {}", path.native(), Listed(guesses)));
    }
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions& options, WorkerPool& pool, Progress* progress) const override {
    Run run = rest_ ? rest_->reader->Read(place, options, pool, progress) : EmptyRun(place.path);
    SavedTensors saved = *run.saved;
    const size_t known = run.value_count();
    std::vector<TensorPtr> tensors;
    for (const RawFile& raw : files_) {
      std::erase_if(saved.unread, [&](const SavedTensors::UnreadFile& file) { return file.name == raw.name; });
      if (!raw.tensor) {
        saved.unread.push_back({raw.name, raw.gap});
        continue;
      }
      Value value{.signature = run.Intern(ValueKind::kTensor, "tensor", Name(raw.tensor->dtype()), raw.tensor->shape()),
                  .file = run.Keep(raw.name),
                  .role = Role::kOutput};
      const std::string_view name = run.Keep(raw.key);
      run.Add({.name = name, .stem = name, .type = name, .kind = OpKind::kSaved}, {&value, 1});
      saved.entries.emplace_back();
      tensors.push_back(raw.tensor);
    }
    if (run.ops.empty()) throw Error(files_[0].gap);
    run.saved = std::make_shared<SavedTensors>(std::move(saved));
    run.open = [open = std::move(run.open), known, tensors = std::move(tensors)](const Value& value) {
      return value.id < known ? open(value) : tensors[value.id - known];
    };
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    if (rest_) return rest_->reader->ListFiles(place);
    return IsFolder(place.path) ? ListTensorFolder(place.path).others : std::vector{place.path};
  }

 private:
  // It has no tensor yet, and every file of a folder is unread.
  static Run EmptyRun(const Path& path) {
    SavedTensors saved;
    const TensorFolder folder = IsFolder(path) ? ListTensorFolder(path) : TensorFolder();
    for (const Path& file : folder.others) {
      if (!CouldHoldResults(file, false)) continue;
      saved.unread.push_back({file.lexically_relative(folder.root),
                              Format("{}: could hold results, but no tensor has its name; save it as .npy, or leave it "
                                     "out with --ignore",
                                     file.native())});
    }
    return MakeLooseRun(path, {}, std::move(saved), IsFolder(path));
  }

  std::optional<Source> rest_;
  std::vector<RawFile> files_;
};

// Keeps the files that have a namesake.
void FindNamesakes(const Signatures& own, const Signatures& other, bool is_alone, std::vector<RawFile>& files) {
  std::map<std::string, int> stems;
  for (const RawFile& raw : files) ++stems[Path(raw.name).replace_extension()];
  for (RawFile& raw : files) {
    const std::string stem = Path(raw.name).replace_extension();
    // Two tensors of one run must not have one name.
    raw.key = own.contains(stem) || stems[stem] > 1 ? raw.name : stem;
    if (own.contains(stem)) {
      Interpret(stem, own.at(stem), raw);
    } else if (other.contains(stem)) {
      Interpret(stem, other.at(stem), raw);
    } else if (is_alone && other.size() == 1) {
      raw.key = other.begin()->first;
      Interpret(raw.key, other.begin()->second, raw);
    }
  }
  std::erase_if(files, [](const RawFile& raw) { return !raw.tensor && raw.gap.empty(); });
}

}  // namespace

Source FindRunsWithRawFiles(const Path& path, const std::function<Source()>& other) {
  std::optional<Source> source;
  try {
    source = FindRuns(path);
    if (!IsLoose(*source) || (IsFolder(path) && !source->traits.may_be_node_outputs)) return std::move(*source);
  } catch (const Error&) {
    // A folder of raw files alone is refused there.
    if (!IsFolder(path) || ListRawFiles(path).empty() || !ListTensorFolder(path).members.empty()) throw;
  }
  std::vector<RawFile> files = ListRawFiles(path);
  const std::optional<Source> rest = IsFolder(path) ? source : std::nullopt;
  if (!files.empty()) {
    FindNamesakes(rest ? SignaturesOf([&] { return *rest; }) : Signatures(), SignaturesOf(other), !IsFolder(path),
                  files);
  }
  if (files.empty()) return source ? std::move(*source) : FindRuns(path);
  return std::make_shared<RawReader>(rest, std::move(files))->Recognise(path).value();
}

}  // namespace opdiff
