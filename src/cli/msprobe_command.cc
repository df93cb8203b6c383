#include "base/fail.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "compat/compare_dumps.h"

namespace opdiff {
namespace {

constexpr int kExitRan = 0;
constexpr int kExitFailed = 1;

std::string Describe(const msprobe::WrittenTable& table) {
  const auto& [passed, warned, failed] = table.counts.rows;
  const uint64_t not_compared = table.counts.tensors - std::min(table.counts.tensors, table.counts.compared);
  return Format("{}\n  {}: {} pass, {} warning, {} error.{}\n", Printable(table.path.native()),
                Counted(passed + warned + failed, "row"), Grouped(passed), Grouped(warned), Grouped(failed),
                not_compared > 0 ? Format(" {} not compared.", Counted(not_compared, "tensor")) : "");
}

int CompareAndPrint(const msprobe::CompareFlags& flags) {
  WorkerPool pool(flags.threads);
  const msprobe::CompareOutcome outcome = msprobe::CompareDumps(flags, pool, ProgressBar().progress());
  PrintWarnings(outcome.warnings);
  for (const msprobe::WrittenTable& table : outcome.tables) Print(Describe(table));
  if (!outcome.tables.empty()) {
    Print(Format("To name the faulty operator, run: opdiff {} {}\n", ShellWord(flags.target.native()),
                 ShellWord(flags.golden.native())));
  }
  PrintErrors(outcome.failures);
  return outcome.failures.empty() ? kExitRan : kExitFailed;
}

}  // namespace

int RunMsprobe(std::span<const std::string> words) {
  try {
    if (const std::optional<msprobe::CompareFlags> flags = msprobe::ParseFlags(words)) return CompareAndPrint(*flags);
    Print(msprobe::Help());
    return kExitRan;
  } catch (const Error& error) {
    PrintError(error.what());
    return kExitFailed;
  }
}

}  // namespace opdiff
