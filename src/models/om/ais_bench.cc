#include "models/om/ais_bench.h"

#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <set>

#include "base/environment.h"
#include "base/format.h"
#include "base/output_file.h"
#include "base/python.h"
#include "base/text.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/json.h"
#include "models/om/aipp.h"
#include "models/om/model.h"
#include "models/om/outputs.h"
#include "read/ascend/folder.h"

namespace opdiff {
namespace {

// Whether ais_bench takes the text as a path, or, with `more` characters, as another argument.
bool IsPlainText(std::string_view text, std::string_view more = "") {
  return std::ranges::all_of(text, [&](char c) {
    const bool alphanumeric = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    return alphanumeric || Contains("_-/.", {&c, 1}) || Contains(more, {&c, 1});
  });
}

namespace fs = std::filesystem;

constexpr fs::perms kForbiddenInFile = fs::perms::group_write | fs::perms::others_write;
constexpr fs::perms kForbiddenInFolder = fs::perms::group_write | fs::perms::others_all;

void Check(const std::error_code& error, const Path& path) {
  if (error) FailToWrite(path, error.value());
}

// Some file systems keep no modes. Suits then sees that.
void Forbid(fs::perms forbidden, const Path& path) {
  std::error_code ignored;
  fs::permissions(path, forbidden, fs::perm_options::remove, ignored);
}

// Empty if there is no such file.
Path RealPath(const Path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool Suits(const Path& real, fs::perms forbidden) {
  struct stat status {};
  return IsPlainText(real.native()) && stat(real.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & static_cast<mode_t>(forbidden)) == 0;
}

constexpr std::string_view kUsualOutputBytes = "90000000";
// <time>/<device>/<model name>/<model id>/<run index>.
constexpr size_t kTreeDepth = 5;
constexpr size_t kMostAclJsonBytes = 8 << 10;

std::string OutputSizes(const OmModel& model, const std::string& given) {
  if (model.dynamism == Dynamism::kNone) return "";
  const auto sizes = given.empty() ? std::vector(model.output_count, kUsualOutputBytes) : ListItems(given, ',');
  std::string text;
  for (const std::string_view size : sizes) {
    if (ParseCount(size).value_or(0) == 0 || sizes.size() != model.output_count) {
      FailOption(
          "--output-size: '{}' does not suit {}, which has {}; give a positive count of bytes for each, with commas",
          Printable(given, 80), model.path.native(), Counted(model.output_count, "output"));
    }
    text += Format("{}{}", text.empty() ? "" : ",", size);
  }
  return text;
}

// A name that is not the model's dumps nothing, and fails nothing. Versions differ in which one they go by, and
// ais_bench wants that of the file first.
Path WriteAclJson(const OmModel& model, const Path& given_model, const Path& folder) {
  const std::string end =
      Format(R"(],"dump_path":{},"dump_mode":"all","dump_op_switch":"off"}}}})", JsonString(folder.native())) + '\n';
  std::string json = R"({"dump":{"dump_list":[)";
  std::set<std::string> listed = {""};
  const auto add = [&](const std::string& name) {
    const std::string entry = Format(R"({}{{"model_name":{}}})", listed.size() > 1 ? "," : "", JsonString(name));
    if (json.size() + entry.size() + end.size() <= kMostAclJsonBytes && listed.insert(name).second) json += entry;
  };
  add(given_model.stem());
  add(model.compiled.name);
  for (const ascend::Graph& graph : model.compiled.graphs) {
    for (const ascend::GraphOp& op : graph.ops) std::ranges::for_each(op.subgraphs, add);
  }
  OutputFile file(folder / "acl.json");
  file.Write(json + end);
  file.Commit();
  Forbid(kForbiddenInFile, file.path());
  return file.path();
}

std::string TimeName() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y_%m_%d-%H_%M_%S", &local)};
}

// Empty if CANN is in none of its usual places.
Path FindCann() {
  const std::string chosen = Environment("ASCEND_TOOLKIT_HOME");
  for (const char* folder : {chosen.c_str(), "/usr/local/Ascend/ascend-toolkit/latest", "/usr/local/Ascend/cann"}) {
    if (IsFolder(folder)) return folder;
  }
  return {};
}

[[noreturn]] void FailRunner(const OmModel& model, const Path& python, const std::string& ending,
                             const std::string& words) {
  const auto lacks = [&](std::string_view module) {
    return Contains(words, Format("No module named {}", module)) ||
           Contains(words, Format("No module named '{}", module));
  };
  const Path cann = FindCann();
  const std::string get_cann =
      "install Huawei's CANN toolkit on a machine with an Ascend device, and source its set_env.sh";
  if (lacks("ais_bench") || lacks("aclruntime")) {
    Fail(
        "{}: running it needs {}, which {} lacks; {}install the aclruntime and ais_bench wheels of Huawei's "
        "Ascend/tools, "
        "or set OPDIFF_PYTHON to a Python that has them",
        model.path.native(), lacks("ais_bench") ? "ais_bench" : "aclruntime", python.native(),
        cann.empty() ? get_cann + "; then " : "");
  }
  if (Contains(words, "libascend") && Contains(words, "cannot open shared object")) {
    Fail("{}: running it needs CANN's libraries, which ais_bench did not find; {}", model.path.native(),
         cann.empty() ? get_cann : Format("source the set_env.sh of the CANN in {}", cann.native()));
  }
  Fail("{}: ais_bench {}{}; check that the device is free, and that the model was built for its chip",
       model.path.native(), ending, words.empty() ? "" : Format(", after saying \"{}\"", words));
}

void FindLeaves(const Path& folder, size_t depth, std::vector<Path>& leaves) {
  if (ascend::RecogniseDumpFolder(folder) == ascend::DumpKind::kDevice) leaves.push_back(folder);
  if (depth == kTreeDepth) return;
  for (const Path& path : ListFolder(folder)) {
    if (IsFolder(path)) FindLeaves(path, depth + 1, leaves);
  }
}

// The runner names them after the first input's file. Each gets its raw form beside it.
std::vector<Path> NameOutputs(const OmModel& model, const Path& folder) {
  const std::vector<Path> files = IsFolder(folder) ? ListFolder(folder) : std::vector<Path>();
  std::vector<Path> outputs;
  for (size_t i = 0; i < model.output_count; ++i) {
    const std::string suffix = Format("_{}.npy", i);
    const auto found = std::ranges::find_if(files, [&](const Path& file) { return file.native().ends_with(suffix); });
    std::error_code error;
    outputs.push_back(folder / ("output" + suffix));
    if (found != files.end()) std::filesystem::rename(*found, outputs.back(), error);
    if (found == files.end() || error) {
      Fail("{}: ais_bench ended without writing output {}; check that there is room in {}", model.path.native(), i,
           folder.native());
    }
    WriteRaw(*ReadTensorFile(outputs.back()).tensors.at(0).tensor, Path(outputs.back()).replace_extension(".bin"));
  }
  return outputs;
}

void WriteDumpedOutputs(const OmModel& model, const Path& folder, OmRun& run) {
  for (size_t i = 0; i < model.output_count; ++i) {
    Path& file = run.outputs.emplace_back();
    if (const TensorPtr tensor = DumpedOutput(model, i, run.leaves)) {
      file = folder / Format("output_{}.npy", i);
      WriteNpy(*tensor, file);
      WriteRaw(*tensor, Path(file).replace_extension(".bin"));
    } else {
      run.gaps.push_back(
          Format("{}: no dump holds its output {}, and ais_bench saves no outputs of a model with a scalar or "
                 "bfloat16 one; build it with outputs that have an axis, and with --output_type=FP32",
                 model.path.native(), i));
    }
  }
}

}  // namespace

Path Staging::NewFolder() {
  if (!scratch_) {
    const Path usual = TemporaryRoot();
    scratch_.emplace(IsPlainText(RealPath(usual).native()) ? usual : "/tmp");
  }
  const Path folder = scratch_->path() / std::to_string(folders_++);
  CreateFolders(folder);
  Forbid(kForbiddenInFolder, folder);
  return RealPath(folder);
}

Path Staging::Readable(const Path& file, std::string_view suffix) {
  if (Path real = RealPath(file); real.extension() == suffix && Suits(real, kForbiddenInFile)) return real;
  const std::string stem = file.stem();
  // A hard link would share the file's mode and owner.
  Path copy = NewFolder() / ((IsPlainText(stem) ? stem : "copy") + std::string(suffix));
  std::error_code error;
  fs::copy_file(file, copy, error);
  if (!error) fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write, error);
  Check(error, copy);
  return copy;
}

Path Staging::Model(const Path& model) {
  Path given = Readable(model, ".om");
  const Path real = RealPath(model);
  const Path weights = real.parent_path() / "weight";
  std::error_code error;
  if (given != real && IsFolder(weights)) fs::create_directory_symlink(weights, given.parent_path() / "weight", error);
  Check(error, given.parent_path());
  return given;
}

Path Staging::Writable(const Path& folder) {
  CreateFolders(folder);
  Forbid(kForbiddenInFolder, folder);
  const Path real = RealPath(folder);
  return Suits(real, kForbiddenInFolder) ? real : NewFolder();
}

void Staging::Collect(const Path& written, const Path& folder) {
  if (written == RealPath(folder)) return;
  for (const Path& from : ListFolder(written)) {
    const Path to = folder / from.filename();
    std::error_code error;
    fs::rename(from, to, error);
    if (error == std::errc::cross_device_link) fs::copy(from, to, fs::copy_options::recursive, error);
    Check(error, to);
  }
}

AisBench::AisBench(const OmModel& model, const ModelOptions& options)
    : model_(model), device_(options.device.value_or(0)), output_sizes_(OutputSizes(model, options.output_size)) {}

std::vector<std::string> AisBench::ShapeWords(const Sample& sample) const {
  std::vector<Shape> shapes;
  for (const Feed& feed : sample.feeds) shapes.push_back(ShapeOfInput(model_, shapes.size(), feed.tensor->shape()));
  std::vector<std::string> words = ShapeArguments(model_, shapes);
  if (!words.empty() && !IsPlainText(words.back(), ",;:")) {
    Fail(
        "{}: ais_bench cannot be told the shapes '{}'; build the model with inputs whose names have only ASCII "
        "letters, "
        "digits and _-/.:",
        model_.path.native(), Printable(words.back(), 200));
  }
  // Unless it is told, the runner takes the batch size from the first axis of the first input.
  if (!shapes.empty() && shapes[0].empty()) words.insert(words.end(), {"--batchsize", "1"});
  return words;
}

void AisBench::Check(const Sample& sample) const { ShapeWords(sample); }

OmRun AisBench::Run(const Sample& sample, const std::vector<Path>& inputs, const Path& folder) {
  const Path python = std::filesystem::absolute(FindPython("running " + model_.path.native(), "ais_bench"));
  if (given_model_.empty()) given_model_ = model_staging_.Model(model_.path);
  Staging staging;
  const Path root = staging.Writable(folder);
  std::vector<std::string> command = {python, "-B", "-m", "ais_bench", "--model", given_model_};
  std::string files;
  for (const Path& input : inputs) files += (files.empty() ? "" : ",") + staging.Readable(input, ".bin").native();
  if (!files.empty()) command.insert(command.end(), {"--input", files});
  // A warm-up is a whole inference, and would be dumped too.
  command.insert(command.end(), {"--device", std::to_string(device_), "--warmup_count", "0", "--acl_json_path",
                                 WriteAclJson(model_, given_model_, root)});
  const std::string results = TimeName();
  const bool saves_outputs = RunnerSavesOutputs(model_);
  if (saves_outputs) command.insert(command.end(), {"--output", root, "--output_dirname", results, "--outfmt", "NPY"});
  for (std::string& word : ShapeWords(sample)) command.push_back(std::move(word));
  if (!output_sizes_.empty()) command.insert(command.end(), {"--outputSize", output_sizes_});

  // CANN leaves logs and reports in its working folder.
  Process runner(command, root);
  if (const std::string ending = runner.Wait(); !ending.empty()) FailRunner(model_, python, ending, runner.LastWords());
  Staging::Collect(root, folder);
  OmRun run;
  FindLeaves(folder, 0, run.leaves);
  if (run.leaves.empty()) {
    Fail(
        "{}: ais_bench ran it, but dumped no operator; check that there is room in {}, and see CANN's log for a "
        "warning about the dump's model_name",
        model_.path.native(), folder.native());
  }
  if (saves_outputs) {
    run.outputs = NameOutputs(model_, folder / results);
  } else {
    WriteDumpedOutputs(model_, folder / results, run);
  }
  return run;
}

std::vector<Path> WriteInputs(const Sample& sample, const Path& folder) {
  std::vector<Path> files;
  for (const Feed& feed : sample.feeds) {
    files.push_back(folder / Format("input_{}.bin", files.size()));
    WriteRaw(*feed.tensor, files.back());
    Forbid(kForbiddenInFile, files.back());
  }
  return files;
}

}  // namespace opdiff
