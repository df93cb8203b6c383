#include "models/onnx/runtime.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "base/worker_pool.h"
#include "formats/tensors/tensor_file.h"
#include "models/options.h"

namespace opdiff {
namespace {

constexpr std::string_view kScript =
#include "embedded/models/onnx/runtime.py.inc"
    ;

constexpr std::string_view kLevels[] = {"none", "basic", "extended", "all"};

std::string ShortName(std::string_view provider) {
  const std::string name = Lowercase(provider);
  return name.substr(0, name.rfind("executionprovider"));
}

// Opens a file of so many values, which is removed when nothing refers to it any more. Opening it for each read takes
// longer than reading a tiny value, so those are held: they take no more memory than their nodes do.
std::shared_ptr<const ByteSource> Adopt(const Path& path, size_t values) {
  constexpr uint64_t kTinyValueBytes = 1 << 10;
  const auto opened = std::make_shared<File>(path.native());
  std::shared_ptr<const ByteSource> file = opened;
  if (opened->size_bytes() <= values * kTinyValueBytes)
    file = std::make_shared<MemorySource>(path.native(), opened->ReadString(0, opened->size_bytes()));
  opened->Release();
  return {file.get(), [file](const ByteSource*) {
            std::error_code ignored;
            std::filesystem::remove(file->name(), ignored);
          }};
}

// Parses the four words by which the helper describes a value.
StoredValue ParseValue(const std::string* words, const std::shared_ptr<const ByteSource>& file) {
  const auto count = [](std::string_view word) { return static_cast<uint64_t>(ParseCount(word).value_or(0)); };
  StoredValue value{.type = {static_cast<int32_t>(count(words[0]))}, .bytes = {file, count(words[2]), count(words[3])}};
  if (!value.type.dtype()) {
    value.other = value.type.number == 0 ? words[1] : Format("a tensor of ONNX type {}", value.type.number);
    return value;
  }
  for (const std::string_view size : ListItems(words[1], ' ')) value.shape.push_back(static_cast<int64_t>(count(size)));
  if (!CountElements(value.shape)) value.other = "a tensor of shape " + ShapeText(value.shape);
  return value;
}

}  // namespace

Optimization ParseOptimization(std::string_view text) {
  const auto* found = std::ranges::find(kLevels, text);
  if (found == std::end(kLevels))
    FailOption("--optimization: '{}' is no level; give none, basic, extended or all", text);
  return static_cast<Optimization>(found - kLevels);
}

std::string_view Name(Optimization level) { return kLevels[static_cast<size_t>(level)]; }

OnnxRuntime::OnnxRuntime(std::string provider)
    : helper_(kScript, "running an ONNX model", "onnxruntime"),
      wanted_(provider.empty() ? "cpu" : std::move(provider)) {}

const std::string& OnnxRuntime::Provider() {
  if (!provider_.empty()) return provider_;
  std::vector<std::string> names;
  for (const std::string& available : helper_.Call({"providers"})) {
    if (ShortName(available) == ShortName(wanted_)) return provider_ = available;
    names.push_back(ShortName(available));
  }
  Fail(
      "{}: this ONNX Runtime has no such execution provider, only {}; choose one of those, or install a build that "
      "has it, such as onnxruntime-gpu",
      wanted_, Listed(names, names.size()));
}

std::vector<std::string> OnnxRuntime::Ask(const std::vector<std::string>& request, std::string_view verb) {
  std::vector<std::string> reply = helper_.Call(request);
  if (reply.at(0) != "rejected") return {reply.begin() + 1, reply.end()};
  std::string& reason = reply.at(1);
  std::ranges::replace(reason, '\n', ' ');
  reason.erase(reason.find_last_not_of(" .") + 1);
  throw Rejected(Format("{}: ONNX Runtime cannot {} it: {}; {}", loaded_, verb, reason,
                        verb == "run" ? "check the inputs, which --input-shape and --input-data set"
                                      : "check the model with onnx.checker, or try a newer onnxruntime"));
}

void OnnxRuntime::LoadFile(const Path& path, const Path& weights_folder, Optimization level, const Path& save_as,
                           int threads) {
  const std::vector<std::string> in_use = Ask(
      {"load", path, weights_folder, Provider(), std::string(Name(level)), save_as, std::to_string(threads)}, "load");
  if (std::ranges::find(in_use, provider_) != in_use.end()) return;
  Fail("{}: ONNX Runtime could not start this provider, and would use the CPU instead; check its drivers and libraries",
       provider_);
}

void OnnxRuntime::Load(const OnnxModel& model, Optimization level, const Path& save_as) {
  loaded_ = model.path.native();
  LoadFile(model.path, {}, level, save_as, static_cast<int>(AvailableCores()));
}

void OnnxRuntime::Load(const OnnxModel& model, const OnnxRegion& region, const StoredValues& inputs,
                       RegionLayout layout) {
  Load(model, {{&region, std::move(layout)}}, inputs);
}

void OnnxRuntime::Load(const OnnxModel& model, std::vector<PlacedRegion> regions, const StoredValues& inputs) {
  loaded_ = model.path.native();
  uint64_t work_bytes = 0;
  for (auto& [region, layout, prefix] : regions) {
    for (const std::string& name : region->inputs) {
      const StoredValue& value = inputs.at(prefix + name);
      layout.ports[name] = {.name = name, .type = value.type};
      work_bytes += value.bytes.size_bytes;
    }
    for (const OnnxWeight* weight : region->weights) work_bytes += weight->elements();
  }
  const int threads = work_bytes < kSmallRegionBytes ? 1 : static_cast<int>(AvailableCores());
  const Path path = scratch_.path() / "region.onnx";
  const Path folder = WriteRegions(model, regions, path);
  try {
    LoadFile(path, folder, Optimization::kNone, {}, threads);
  } catch (const Rejected&) {
    if (folder.empty()) throw;
    // Older runtimes cannot be told where weights lie.
    for (PlacedRegion& placed : regions) placed.layout.self_contained = true;
    LoadFile(path, WriteRegions(model, regions, path), Optimization::kNone, {}, threads);
  }
}

StoredValues OnnxRuntime::Run(const StoredValues& inputs, const std::vector<std::string>& outputs) {
  const Path results = NewPath(".out");
  std::vector<std::string> request = {"run", results, std::to_string(outputs.size())};
  request.insert(request.end(), outputs.begin(), outputs.end());
  for (const auto& [name, value] : inputs) {
    request.insert(request.end(), {name, std::to_string(value.type.number), JoinedAxes(value.shape, " "),
                                   value.bytes.source->name(), std::to_string(value.bytes.offset_bytes)});
  }
  const std::vector<std::string> reply = Ask(request, "run");
  const std::shared_ptr<const ByteSource> file = Adopt(results, outputs.size());
  StoredValues values;
  for (size_t i = 0; i < outputs.size(); ++i) values[outputs[i]] = ParseValue(&reply.at(4 * i + 3) - 3, file);
  return values;
}

void OnnxRuntime::ReadDefaults() {
  const std::vector<std::string> words = helper_.Call({"defaults"});
  for (size_t at = 0; at < words.size();) {
    OnnxNode& node = defaults_[{words.at(at), words.at(at + 1)}][ParseCount(words.at(at + 2)).value_or(0)];
    const size_t end = at + 4 + ParseCount(words.at(at + 3)).value_or(0);
    for (at += 4; at < end; ++at)
      node.attributes.push_back(
          ReadOnnxAttribute(WholeOf(std::make_shared<MemorySource>("ONNX Runtime", words.at(at)))));
  }
}

const OnnxAttribute* OnnxRuntime::DefaultOf(const OnnxModel& model, const OnnxNode& node, std::string_view attribute) {
  if (defaults_.empty()) ReadDefaults();
  const std::string domain = node.domain == "ai.onnx" ? "" : node.domain;
  const std::map<int64_t, OnnxNode>& versions = defaults_[{domain, node.type}];
  const auto later = versions.upper_bound(model.opsets.contains(domain) ? model.opsets.at(domain) : INT64_MAX);
  return later == versions.begin() ? nullptr : std::prev(later)->second.Find(attribute);
}

StoredValue OnnxRuntime::Store(const Tensor& tensor) { return Store(std::array{&tensor}).front(); }

std::vector<StoredValue> OnnxRuntime::Store(std::span<const Tensor* const> tensors) {
  OutputFile out(NewPath(".in"));
  std::vector<StoredValue> values;
  uint64_t end = 0;
  for (const Tensor* tensor : tensors) {
    const std::optional<OnnxType> type = OnnxType::Of(tensor->dtype());
    if (!type) Fail("ONNX has no type {}; give the input in another", Name(tensor->dtype()));
    WriteElements(*tensor, out);
    values.push_back({*type, tensor->shape(), {nullptr, end, tensor->elements() * SizeOf(tensor->dtype())}});
    end += values.back().bytes.size_bytes;
  }
  out.Commit();
  const std::shared_ptr<const ByteSource> file = Adopt(out.path(), values.size());
  for (StoredValue& value : values) value.bytes.source = file;
  return values;
}

Path OnnxRuntime::NewPath(std::string_view suffix) { return scratch_.path() / Format("{}{}", ++paths_, suffix); }

}  // namespace opdiff
