#include "compare/compare.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "base/output_file.h"
#include "base/temporaries.h"
#include "base/text.h"
#include "binding/values.h"
#include "compare/options.h"
#include "compare/recorded_inputs.h"
#include "opdiff/error.h"
#include "read/tensors/reader.h"
#include "report/report_files.h"
#include "report/screen.h"
#include "report/words.h"

namespace opdiff::python {
namespace {

using NamedValues = std::vector<std::pair<nb::bytes, const HeldValue*>>;
// A path; or the name for messages, the values, whether they are known to be a checkpoint, whether they are in the
// order in which they were saved, and warnings.
using Side = std::tuple<nb::bytes, NamedValues, bool, bool, std::vector<nb::bytes>>;
using Model = std::pair<nb::callable, std::vector<std::string>>;
using OptionTexts = std::vector<std::pair<std::string, nb::bytes>>;

// Less is measured sooner than threads are started.
constexpr uint64_t kElementsForThreads = 1 << 18;

bool IsSmall(const Side& side) {
  uint64_t elements = 0;
  for (const auto& [name, value] : std::get<NamedValues>(side)) elements += CountElements(value->shape).value();
  return !std::get<NamedValues>(side).empty() && elements < kElementsForThreads;
}

void SetSide(const Side& side, Caller& caller, Path& path, std::optional<Source>& in_memory) {
  const auto& [label, named, checkpoint, ordered, warnings] = side;
  path = ToText(label);
  if (named.empty()) return;
  std::vector<LooseValue> values;
  for (const auto& [name, held] : named) {
    values.push_back({.name = ToText(name),
                      .dtype_name = held->dtype_name,
                      .shape = held->shape,
                      .text = held->text,
                      .storage = held->storage,
                      .sort = held->sort,
                      .sequence = ordered ? 0 : kNoIndex});
    if (held->open) values.back().open = [&caller, value = held] { return value->open(caller); };
  }
  in_memory = SourceInMemory(path, std::move(values), checkpoint);
  for (const nb::bytes& warning : warnings) in_memory->warnings.push_back(ToText(warning));
}

using Files = std::vector<std::pair<std::string, std::string>>;

Result CompareIntoMemory(const CompareOptions& options, WorkerPool& pool, Progress& progress, Files& files) {
  const ScratchFolder scratch;
  Result result = CompareAndReport(options, scratch.path(), pool, &progress);
  for (const Path& path : ListFolder(scratch.path())) {
    const File file(path);
    files.emplace_back(path.filename(), file.ReadString(0, file.size_bytes()));
  }
  return result;
}

// The command lets one side join axes, with a warning. A test must not pass that, so these are listed for assert_close.
RunsObserver ListReshaped(std::vector<std::string>& lines) {
  return [&lines](const MeasuredRuns& runs, const Diagnosis& diagnosis, bool) -> Handover {
    std::vector<std::string> found;
    for (size_t index = 0; index < diagnosis.values.size(); ++index) {
      const ValuePair& pair = runs.pairing.values[index];
      if (diagnosis.values[index].state > State::kRounding || !pair.Paired() || !pair.target->IsTensor()) continue;
      // Two different operators may lay their results out in different ways.
      if (runs.pairing.ops[pair.target->op].reason >= PairReason::kFused) continue;
      if (SameSqueezed(pair.target->shape(), pair.golden->shape())) continue;
      const std::string run = runs.id.ToString();
      found.push_back(Format("{}{}: has shape {}, against {} in the golden", run.empty() ? "" : run + ", ",
                             Printable(runs.target.NameOf(*pair.target)), ShapeText(pair.target->shape()),
                             ShapeText(pair.golden->shape())));
    }
    return [&lines, found = std::move(found)] { lines.insert(lines.end(), found.begin(), found.end()); };
  };
}

void ApplyTexts(const OptionTexts& texts, CompareOptions& options) {
  std::map<std::string, std::vector<std::string>> given;
  for (const auto& [name, text] : texts) given[name].push_back(ToText(text));
  ApplyOptions(given, options);
}

// Returns the verdict, the screen's text, the warnings, and either the files of -o by name or the reshaped tensors.
// A golden with an empty name is none. `model`, unless it is None, is the golden: a function that takes a Lockstep, and
// the calls that it does not report. `colour` is given if the screen is for the command.
nb::tuple CompareSides(const Side& target, const Side& golden, const OptionTexts& texts, size_t threads,
                       bool with_files, const std::optional<Side>& healthy, const std::optional<Model>& model,
                       std::optional<bool> colour) {
  Caller caller;
  CompareOptions options;
  ApplyTexts(texts, options);
  SetSide(target, caller, options.target, options.target_in_memory);
  SetSide(golden, caller, options.golden, options.golden_in_memory);
  if (healthy) SetSide(*healthy, caller, options.healthy, options.healthy_in_memory);
  if (model) {
    options.unrecorded_calls = model->second;
    options.golden_model = [&](Lockstep& lockstep) {
      caller.Ask([&] { model->first(nb::cast(&lockstep, nb::rv_policy::reference)); });
    };
  }
  if (IsSmall(target) && IsSmall(golden)) threads = 1;
  Result result;
  Files files;
  std::vector<std::string> reshaped;
  caller.Await([&] {
    WorkerPool pool(threads, &caller.progress());
    result = with_files ? CompareIntoMemory(options, pool, caller.progress(), files)
                        : Compare(options, pool, ListReshaped(reshaped), &caller.progress());
  });
  // A verdict on nothing would hide that a file is bad.
  if (result.runs == 0 && !result.gaps.empty()) throw Error(result.gaps.front());
  nb::dict by_name;
  for (const auto& [name, bytes] : files) by_name[name.c_str()] = ToBytes(bytes);
  const std::string screen = RenderScreen(
      result, colour ? ScreenStyle{*colour} : ScreenStyle{.whole_list = "the result of opdiff.compare holds them all"});
  return nb::make_tuple(std::string(Name(result.verdict)), ToBytes(screen), ListOf(result.warnings), by_name,
                        ListOf(reshaped));
}

using Outline = std::tuple<std::string, std::string, bool, std::vector<uint64_t>>;

nb::tuple InputTuple(const std::string& name, const Tensor& tensor) {
  std::string bytes(tensor.size_bytes(), 0);
  if (!bytes.empty()) tensor.Read(0, tensor.elements(), reinterpret_cast<std::byte*>(bytes.data()));
  return nb::make_tuple(name, std::string(Name(tensor.dtype())), tensor.shape(), ToBytes(bytes));
}

// If the target is of other code than a golden with these modules, it returns the calls to record that golden with, and
// otherwise None. A call is a list of tensors, each with its name, dtype, shape and bytes.
nb::object CallsForGolden(const nb::bytes& target, const OptionTexts& texts, const std::vector<Outline>& modules) {
  CompareOptions options{.target = ToText(target)};
  ApplyTexts(texts, options);
  std::vector<port::ModuleOutline> outlines;
  outlines.reserve(modules.size());
  for (const auto& [path, type, is_standard, weights] : modules) outlines.push_back({path, type, is_standard, weights});
  WorkerPool pool(1);
  const std::optional<GoldenCalls> found = FindGoldenCalls(options, outlines, pool);
  if (!found) return nb::none();
  nb::list calls;
  for (const Sample& sample : found->samples) {
    nb::list call;
    for (const Feed& feed : sample.feeds) call.append(InputTuple(feed.name, *feed.tensor));
    calls.append(call);
  }
  return calls;
}

void SaveFiles(const nb::bytes& folder, const std::vector<std::pair<std::string, nb::bytes>>& files) {
  const Path path = ToText(folder);
  const nb::gil_scoped_release released;
  const OutputFolder held(path);
  std::deque<OutputFile> drafts;
  for (const auto& [name, bytes] : files) drafts.emplace_back(path / name).Write({bytes.c_str(), bytes.size()});
  std::vector<OutputFile*> together;
  together.reserve(drafts.size());
  for (OutputFile& draft : drafts) together.push_back(&draft);
  OutputFile::CommitTogether(together);
}

}  // namespace

void DefineCompare(nb::module_& module) {
  module.attr("max_threads") = kMaxThreads;
  nb::dict kinds;
  for (const Option& option : Options()) kinds[std::string(option.name).c_str()] = std::string(option.kind.name);
  module.attr("option_kinds") = kinds;
  module.def("compare", CompareSides, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("healthy").none() = nb::none(), nb::arg("model").none() = nb::none(),
             nb::arg("colour").none() = nb::none());
  module.def("needs_transformers", [](const nb::bytes& target, const nb::bytes& golden) {
    return NeedsTransformers(ToText(target), ToText(golden));
  });
  module.def("calls_for_golden", CallsForGolden);
  module.def("save", SaveFiles);
}

}  // namespace opdiff::python
