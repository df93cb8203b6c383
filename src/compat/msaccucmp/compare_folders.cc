#include <algorithm>
#include <ctime>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/format.h"
#include "base/output_file.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/outputs.h"
#include "compat/timestamp.h"
#include "formats/ascend/graph.h"
#include "read/ascend/reader.h"

namespace opdiff::msaccucmp {
namespace {

// What -advisor makes of a table.
class Advisor {
 public:
  // Takes the cells of each row, in the table's order; `cosine` is MetricCells::cosine.
  void Note(std::string_view index, std::string_view op_type, std::string_view overflow, std::string_view cosine);

  // Writes the summary, which msaccucmp calls advisor_summary.txt, and adds it and its lines to the outcome.
  void Write(const Path& file, Outcome& outcome) const;

 private:
  std::optional<std::string> first_overflow_;
  std::optional<std::string> first_low_input_;
  std::optional<std::string> first_low_;
  bool any_cosine_ = false;
  bool last_is_low_ = false;
};

struct Advice {
  std::string type = "NA";
  std::string index = "NA";
  std::string text = "NA";
};

void Advisor::Note(std::string_view index, std::string_view op_type, std::string_view overflow,
                   std::string_view cosine) {
  if (overflow == "YES" && !first_overflow_) first_overflow_ = index;
  if (cosine == kNotComputed) return;
  any_cosine_ = true;
  last_is_low_ = IsLowCosine(cosine);
  if (last_is_low_ && !first_low_) first_low_ = index;
  if (last_is_low_ && op_type == "Data" && !first_low_input_) first_low_input_ = index;
}

void Advisor::Write(const Path& file, Outcome& outcome) const {
  Advice advice;
  if (first_overflow_) {
    advice = {"FP16 Overflow", *first_overflow_,
              "A float16 tensor overflows here. Scale it down or keep it in float32, then compare again."};
  } else if (first_low_input_) {
    advice = {"Input Inconsistent", *first_low_input_,
              "The two sides were fed different data. Give both the same input, then compare again."};
  } else if (first_low_) {
    advice = {"Global Consistency", *first_low_,
              last_is_low_
                  ? "The final result is off, from this operator on. If the model is quantized, look at that first."
                  : "Only inner tensors are off, from this operator on, perhaps through the compiler's "
                    "optimisations. The last tensor that was compared agrees."};
  } else if (any_cosine_) {
    advice = {"Global Consistency", "NA",
              "No cosine is under 0.99. If the model's answers are still wrong, look at the rows that were not "
              "compared, and at post-processing."};
  }
  OutputFile out(file);
  for (const std::string& line :
       {"Detection Type: " + advice.type, "Operator Index: " + advice.index, "Expert Advice: " + advice.text}) {
    out.Write(line + '\n');
    outcome.lines.push_back(line);
  }
  out.Commit();
  outcome.files.push_back(file);
}

// One comparison of a batch.
struct BatchItem {
  Path dumps;
  Path graph;
  std::string prefix;  // The names of its files start with this: "<device>_<model>_<step>_".
};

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

// Returns the folders of the steps, keyed by the folder of their model on a device.
std::map<Path, std::vector<Path>> StepsByModel(const Path& dumps) {
  std::map<Path, std::vector<Path>> steps;
  const std::optional<Source> source = IsFolder(dumps) ? ascend::DeviceDumpReader()->Recognise(dumps) : std::nullopt;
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

// The last step of each model on each device, with the graph from `graphs` that serves it. A model without one is told
// of in `warnings`. Throws Error if there is nothing to compare.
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

std::vector<std::string> MainCommand(const CompareFlags& flags) {
  std::vector<std::string> words = {flags.target, flags.golden};
  const auto add = [&](const char* option, const Path& file) {
    if (!file.empty()) words.insert(words.end(), {option, file});
  };
  add("--graph", flags.graphs.target);
  add("--quant-graph", flags.graphs.quantization);
  add("--golden-graph", flags.graphs.golden);
  return words;
}

class FolderComparison {
 public:
  FolderComparison(const CompareFlags& flags, WorkerPool& pool, Progress* progress, Outcome& outcome)
      : columns_(flags.algorithms, flags.max_elements), pool_(pool), progress_(progress), outcome_(outcome) {}

  // `prefix` starts the name of each file.
  void Run(const CompareFlags& flags, const std::string& prefix) {
    if (outcome_.main_command.empty()) outcome_.main_command = MainCommand(flags);
    const RunPlace target{.path = flags.target};
    const RunPlace golden{.path = flags.golden};
    if (!flags.mapping && !flags.single_op) {
      return WriteResult(CompareDumps(target, golden, flags, columns_, pool_, progress_), flags, prefix);
    }
    PairedDumps dumps = PairDumps(target, golden, flags, pool_);
    if (flags.single_op) {
      WriteSingleOp(dumps, flags, pool_, outcome_);
    } else {
      WriteMapping(dumps, flags, prefix);
    }
    AddWarnings(dumps.warnings);
  }

 private:
  void AddWarnings(const std::vector<std::string>& more) {
    outcome_.warnings.insert(outcome_.warnings.end(), more.begin(), more.end());
  }

  // The folder is made only once there is something to put in it.
  Path TablePath(const CompareFlags& flags, const std::string& stem) {
    if (!time_) time_.emplace(flags.output, std::time(nullptr));
    return flags.output / Format("{}_{}.csv", stem, time_->text());
  }

  void WriteResult(DumpTable table, const CompareFlags& flags, const std::string& prefix) {
    AddWarnings(table.warnings);
    ResultCsv csv(TablePath(flags, prefix + "result"), TitlesWithMetrics(table.titles, columns_));
    Advisor advisor;
    for (DumpRow& row : table.rows) {
      advisor.Note(row.index, row.op_type, row.overflow, row.metrics.cosine);
      csv.Add(std::move(row.cells), row.metrics);
    }
    outcome_.tables.push_back(csv.Commit());
    if (flags.advisor) advisor.Write(flags.output / (prefix + "advisor_summary.txt"), outcome_);
  }

  void WriteMapping(PairedDumps& dumps, const CompareFlags& flags, const std::string& prefix) {
    const std::vector<RowPlan> rows = PlanRowsByGraph(dumps, flags, true);
    const auto shown = [&](std::vector<std::string> cells) {
      if (!ChoosesOps(flags)) cells.erase(cells.begin() + 1);
      return cells;
    };
    const std::string none(kNotComputed);
    const auto path = [&](const ascend::Item* item) { return item != nullptr ? AbsolutePath(item->file) : none; };
    ResultCsv csv(TablePath(flags, prefix + "mapping"),
                  shown({"Index", "OpSequence", "OpType", "NPUDump", "GroundTruth", "TensorIndex", "NPUDumpPath",
                         "GroundTruthPath"}));
    for (const RowPlan& row : rows) {
      const ascend::ValueSource source =
          row.value != nullptr ? dumps.runs.sources[row.value->id] : ascend::ValueSource();
      csv.Add(shown({std::to_string(row.index), std::to_string(row.rule->id), row.op_type, row.names->target,
                     row.names->golden, row.value != nullptr ? row.TensorIndex() : none, path(source.item),
                     path(source.golden_item)}));
    }
    outcome_.tables.push_back(csv.Commit());
  }

  MetricColumns columns_;
  WorkerPool& pool_;
  Progress* progress_;
  Outcome& outcome_;
  std::optional<ReservedTimestamp> time_;
};

}  // namespace

Outcome CompareFolders(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(flags.output);
  Outcome outcome;
  FolderComparison comparison(flags, pool, progress, outcome);
  if (!IsFolder(flags.graphs.target)) {
    comparison.Run(flags, "");
    return outcome;
  }
  if (flags.single_op)
    Fail("{}: is a folder of graphs, but -op needs one; give its file", flags.graphs.target.native());
  for (const BatchItem& item : PlanBatch(flags.target, flags.graphs.target, outcome.warnings)) {
    CompareFlags one = flags;
    one.target = item.dumps;
    one.graphs.target = item.graph;
    try {
      comparison.Run(one, item.prefix);
    } catch (const Error& error) {
      outcome.failures.emplace_back(error.what());
    }
  }
  return outcome;
}

}  // namespace opdiff::msaccucmp
