#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "report/html/html_report.h"
#include "report/screen.h"
#include "report/summary.h"
#include "report/tensor_table.h"

namespace opdiff {
namespace {

int ExitStatus(Verdict verdict) {
  if (verdict == Verdict::kIncomplete) return kExitTrouble;
  return verdict == Verdict::kDifferent ? kExitDifferent : kExitSame;
}

}  // namespace

int RunCompare(const CompareArguments& arguments) {
  WorkerPool pool(arguments.threads);
  std::optional<TensorTable> table;
  std::optional<HtmlReport> report;
  RunsObserver observer;
  if (arguments.output) {
    CheckOutputFolder(*arguments.output);
    table.emplace(*arguments.output / "tensors.csv");
    report.emplace(*arguments.output / "report.html");
    observer = [&](const MeasuredRuns& runs, const Diagnosis& diagnosis) {
      table->Add(runs, diagnosis, pool);
      const auto insides = report->HasRoomFor(diagnosis) ? GatherInsides(runs, diagnosis, pool) : std::vector<Inside>();
      report->Add(runs, diagnosis, insides, pool);
    };
  }
  const Result result = Compare(arguments.options, pool, observer, ProgressBar().progress());
  std::string screen = RenderScreen(result, {.colour = UseColour()});
  if (arguments.output) {
    OutputFile summary(*arguments.output / "summary.json");
    summary.Write(RenderSummary(result));
    table->Commit();
    report->Commit(result, arguments.options);
    summary.Commit();
    screen +=
        Format("Wrote {}, summary.json and tensors.csv\n", Printable((*arguments.output / "report.html").native()));
  }
  Print(screen);
  return ExitStatus(result.verdict);
}

}  // namespace opdiff
