#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "report/report_files.h"
#include "report/screen.h"

namespace opdiff {
namespace {

int ExitStatus(Verdict verdict) {
  if (verdict == Verdict::kIncomplete) return kExitTrouble;
  return verdict == Verdict::kDifferent ? kExitDifferent : kExitSame;
}

}  // namespace

int RunCompare(const CompareArguments& arguments) {
  WorkerPool pool(arguments.threads);
  const Result result = CompareAndReport(arguments.options, arguments.output, pool, ProgressBar().progress());
  std::string screen = RenderScreen(result, {.colour = UseColour()});
  if (arguments.output) {
    screen +=
        Format("Wrote {}, summary.json and tensors.csv\n", Printable((*arguments.output / "report.html").native()));
  }
  Print(screen);
  return ExitStatus(result.verdict);
}

}  // namespace opdiff
