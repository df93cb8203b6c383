#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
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
  RunsObserver observer;
  if (arguments.output) {
    CheckOutputFolder(*arguments.output);
    table.emplace(*arguments.output / "tensors.csv");
    observer = [&](const MeasuredRuns& runs, const Diagnosis& diagnosis) { table->Add(runs, diagnosis, pool); };
  }
  const Result result = Compare(arguments.options, pool, observer, ProgressBar().progress());
  std::string screen = RenderScreen(result, {.colour = UseColour()});
  if (arguments.output) {
    OutputFile summary(*arguments.output / "summary.json");
    summary.Write(RenderSummary(result));
    table->Commit();
    summary.Commit();
    screen += Format("Wrote {} and tensors.csv\n", Printable(summary.path().native()));
  }
  Print(screen);
  return ExitStatus(result.verdict);
}

}  // namespace opdiff
