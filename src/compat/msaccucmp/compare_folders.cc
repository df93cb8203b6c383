#include <ctime>

#include "base/fail.h"
#include "compat/msaccucmp/advisor.h"
#include "compat/msaccucmp/batch.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/dump_cells.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/metric_cell.h"
#include "compat/msaccucmp/result_csv.h"
#include "compat/msaccucmp/single_op.h"
#include "compat/timestamp.h"

namespace opdiff::msaccucmp {
namespace {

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
