#include <set>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/safetensors.h"
#include "models/om/pair.h"
#include "read/ascend/reader.h"
#include "read/source.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// Holds no descriptor between reads, since one output file may gather more tensors than a process can keep open.
class ReopenedTensor final : public Tensor {
 public:
  ReopenedTensor(const Tensor& opened, const ListedTensor& listed)
      : Tensor(opened.dtype(), opened.shape()), listed_(listed) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    const TensorPtr opened = listed_.open();
    if (opened->dtype() != dtype()) Fail("{}: changed while it was read; wait until it is written", listed_.key);
    opened->Read(first, count, out);
  }

 private:
  const ListedTensor& listed_;
};

// A key as a file name that stays in its folder, is not hidden, and is not yet taken.
std::string FileStem(std::string key, std::set<std::string>& taken) {
  constexpr size_t kLongestStemBytes = 230;
  key = AsFileName(std::move(key));
  size_t length = std::min(key.size(), kLongestStemBytes);
  while (length < key.size() && length > 1 && (key[length] & 0xc0) == 0x80) --length;
  key.resize(length);
  std::string stem = key;
  for (size_t copy = 2; !taken.insert(stem).second; ++copy) stem = Format("{}~{}", key, copy);
  return stem;
}

[[noreturn]] void FailReplacing(const Path& path) {
  Fail("{}: is part of the input and would be replaced; choose another folder with -o", path.native());
}

class Converter {
 public:
  Converter(const ConvertArguments& arguments, const Source& source) : arguments_(arguments), source_(source) {}

  void Add(const Contents& contents) {
    PrintWarnings(contents.warnings);
    for (const SkippedItem& item : contents.skipped) {
      PrintWarnings({Format("{}: skipped {}: {}", contents.place.path.native(), item.key, item.reason)});
    }
    for (const std::string& failure : contents.failures) Report(failure);
    const Path folder = FolderOf(contents.place.id);
    std::set<std::string> taken;
    std::vector<NamedTensor> gathered;
    for (const ListedTensor& listed : contents.tensors) {
      const TensorPtr tensor = Open(listed);
      if (!tensor) continue;
      const std::string& key = listed.key.empty() ? contents.name : listed.key;
      if (arguments_.safetensors) {
        TensorPtr kept = std::make_shared<ReopenedTensor>(*tensor, listed);
        if (kept->dtype() == DType::kHiFloat8) {
          kept = Widened(kept);
          widened_.insert("hifloat8 as float32");
        }
        gathered.push_back({key, std::move(kept)});
      } else if (!WriteArray(key, *tensor, Destination(folder / (FileStem(key, taken) + ".npy")))) {
        continue;
      }
      ++written_;
    }
    if (!gathered.empty()) WriteSafetensors(gathered, Destination(folder / (contents.name + ".safetensors")));
  }

  int Finish() {
    if (written_ == 0 && !failed_) {
      if (without_elements_ == 0) Fail("{}: holds no tensor; dump with inputs or outputs", source_.path.native());
      Fail("{}: holds statistics but no tensors; dump with task \"tensor\" (tensors=True in Python)",
           source_.path.native());
    }
    if (without_elements_ > 0)
      PrintWarnings({Format("the dump has no file for {}", Counted(without_elements_, "tensor"))});
    Print(Format("Wrote {} to {}\n", Counted(written_, "tensor"), Printable(arguments_.output.native())));
    if (!widened_.empty()) {
      Print(Format("{} lacks some dtypes, so these were written wider, without loss: {}\n",
                   arguments_.safetensors ? "safetensors" : "NumPy", Listed({widened_.begin(), widened_.end()}, 8)));
    }
    return failed_ ? kExitTrouble : kExitSame;
  }

 private:
  // Damage may show only as the elements are read.
  bool WriteArray(const std::string& key, const Tensor& tensor, const Path& path) {
    try {
      const DType dtype = WriteNpy(tensor, path);
      if (dtype != tensor.dtype()) widened_.insert(Format("{} as {}", Name(tensor.dtype()), Name(dtype)));
      return true;
    } catch (const Error& error) {
      Report(Format("{} ({} was not written)", error.what(), Printable(key, 100)));
      return false;
    }
  }

  void Report(std::string_view failure) {
    PrintError(failure);
    failed_ = true;
  }

  TensorPtr Open(const ListedTensor& listed) {
    try {
      if (listed.open) return listed.open();
      ++without_elements_;
    } catch (const Error& error) {
      Report(error.what());
    }
    return nullptr;
  }

  Path FolderOf(const RunId& run) const {
    Path folder = arguments_.output;
    if (source_.lists_steps && run.step) folder /= Format("step{}", *run.step);
    if (source_.lists_ranks && run.rank) folder /= Format("rank{}", *run.rank);
    return folder;
  }

  // Throws if writing to `path` would replace an input.
  Path Destination(const Path& path) {
    if (!IsFile(path)) return path;
    std::error_code ignored;
    if (inputs_.empty()) {
      for (const RunPlace& place : source_.runs) {
        for (const Path& input : source_.reader->ListFiles(place))
          inputs_.insert(std::filesystem::canonical(input, ignored));
      }
    }
    if (inputs_.contains(std::filesystem::canonical(path, ignored))) FailReplacing(path);
    return path;
  }

  const ConvertArguments& arguments_;
  const Source& source_;
  std::set<Path> inputs_;  // These are canonical paths, listed only once a file is in the way.
  std::set<std::string> widened_;
  uint64_t written_ = 0;
  uint64_t without_elements_ = 0;
  bool failed_ = false;
};

// A folder named like a tensor file is seldom what was meant.
void RefuseFileName(const Path& output) {
  const std::string suffix = Lowercase(output.extension().native());
  if (IsFolder(output) || (suffix != ".safetensors" && suffix != ".npy" && suffix != ".npz" && suffix != ".pt")) return;
  Fail("{}: looks like a file, but -o names a folder; write -o {}{}", output.native(),
       Path(output).replace_extension().native(), suffix == ".safetensors" ? " --format safetensors" : "");
}

int ConvertGraph(const ascend::CompiledModel& model, const ConvertArguments& arguments) {
  if (arguments.safetensors) Fail("{}: is a graph, which is written as JSON; leave out --format", model.origin);
  const Path path = arguments.output / arguments.path.filename().replace_extension(".json");
  std::error_code ignored;
  if (std::filesystem::equivalent(path, arguments.path, ignored)) FailReplacing(path);
  WriteGraphJson(model, path);
  Print(Format("Wrote the graph to {}\n", Printable(path.native())));
  return kExitSame;
}

}  // namespace

int RunConvert(const ConvertArguments& arguments) {
  RefuseFileName(arguments.output);
  CheckOutputFolder(arguments.output);
  if (const auto model = ascend::ReadIfCompiledModel(arguments.path)) return ConvertGraph(*model, arguments);
  const Source source = FindRuns(arguments.path);
  PrintWarnings(source.warnings);
  // It waits, since many files may be converted into one folder at once.
  const OutputFolder folder(arguments.output, [&] {
    PrintError(Format("{}: waiting for another opdiff that is writing there", arguments.output.native()));
  });
  WorkerPool pool(0);
  Converter converter(arguments, source);
  VisitContents(source, pool, [&](const Contents& contents) { converter.Add(contents); });
  return converter.Finish();
}

}  // namespace opdiff
