#include "compat/msaccucmp/batch.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "formats/ascend/graph.h"
#include "read/ascend/tree.h"

namespace opdiff::msaccucmp {
namespace {

// A graph and its dumps may be named apart, as "ge_default_<time>_11" and "ge_default_1_11". The second number holds.
std::optional<std::string> SecondNumber(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<std::string> numbers;
  for (size_t at = name.find_first_of(kDigits); at != name.npos; at = name.find_first_of(kDigits, at)) {
    at += numbers.emplace_back(name.substr(at, name.find_first_not_of(kDigits, at) - at)).size();
  }
  return numbers.size() == 2 ? std::optional(numbers[1]) : std::nullopt;
}

class GraphFiles {
 public:
  GraphFiles(const Path& folder, std::vector<std::string>& warnings) {
    for (const Path& file : ListFolder(folder)) {
      if (file.extension() != ".json" && file.extension() != ".om") continue;
      try {
        for (const ascend::Graph& graph : ascend::ReadCompiledModel(file).graphs) {
          by_name_.emplace(graph.name, file);
          if (const std::optional<std::string> number = SecondNumber(graph.name)) by_number_.emplace(*number, file);
        }
      } catch (const Error& error) {
        warnings.emplace_back(error.what());
      }
    }
  }

  std::optional<Path> Find(const std::string& model) const {
    if (const auto found = by_name_.find(model); found != by_name_.end()) return found->second;
    const auto found = by_number_.find(SecondNumber(model).value_or(""));
    return found == by_number_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::map<std::string, Path> by_name_;
  std::map<std::string, Path> by_number_;
};

// By the folder of a model on a device.
std::map<Path, std::vector<Path>> StepsByModel(const Path& dumps) {
  std::map<Path, std::vector<Path>> steps;
  const std::optional<Source> source = IsFolder(dumps) ? ascend::FindDumpRuns(dumps) : std::nullopt;
  if (!source || !source->lists_ranks || !source->lists_steps) {
    Fail(
        "{}: holds no <device>/<model>/<model id>/<step> with dumps, which a folder of graphs needs; give -m the "
        "folder above the devices, or give -f one file",
        dumps.native());
  }
  for (const RunPlace& place : source->runs) {
    if (!place.id.step) continue;  // No graph stands for eager calls.
    for (const Path& step : place.parts) steps[step.parent_path().parent_path()].push_back(step);
  }
  return steps;
}

}  // namespace

std::vector<BatchItem> PlanBatch(const Path& dumps, const Path& graphs, std::vector<std::string>& warnings) {
  const GraphFiles files(graphs, warnings);
  std::vector<BatchItem> items;
  for (const auto& [model, steps] : StepsByModel(dumps)) {
    const std::optional<Path> graph = files.Find(model.filename());
    if (!graph) {
      warnings.push_back(Format("{}: not compared, as no graph in {} has that name", model.native(), graphs.native()));
      continue;
    }
    // As msaccucmp does, so that the files have its names. The steps are listed by number.
    const Path& step = *std::ranges::max_element(steps);
    if (step.filename() != steps.back().filename()) {
      warnings.push_back(
          Format("{}: is compared, as it comes last in the alphabet; for {}, give that folder and one graph",
                 step.native(), steps.back().native()));
    }
    items.push_back({step, *graph,
                     Format("{}_{}_{}_", model.parent_path().filename().native(), model.filename().native(),
                            step.filename().native())});
  }
  if (items.empty()) {
    Fail("{}: has no graph that is named as a model's folder in {}; give the graphs of that build", graphs.native(),
         dumps.native());
  }
  return items;
}

}  // namespace opdiff::msaccucmp
