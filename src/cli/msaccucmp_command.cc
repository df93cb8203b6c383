#include <algorithm>

#include "base/fail.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/compat_outcome.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "compat/msaccucmp/commands.h"

namespace opdiff {
namespace {

constexpr size_t kFilesShown = 8;

std::string Describe(const msaccucmp::TableSummary& table) {
  std::string text = Format("{}  {}", PathLine(table.path), Counted(table.rows, "row"));
  if (!table.measured) return text + ".\n";
  text += Format(": {} compared, {} not.", Grouped(table.compared), Grouped(table.rows - table.compared));
  return text +
         (table.low > 0 ? Format(" The cosine is under 0.99, or undefined, in {}.\n", Grouped(table.low)) : "\n");
}

template <typename Flags>
int RunAndPrint(msaccucmp::Outcome (*command)(const Flags&, WorkerPool&, Progress*), const Flags& flags) {
  WorkerPool pool(flags.threads);
  const msaccucmp::Outcome outcome = command(flags, pool, ProgressBar().progress());
  return PrintOutcome(outcome);
}

}  // namespace

std::string PathLine(const Path& path) { return Printable(path.native()) + '\n'; }

void PrintMainCommand(const std::vector<std::string>& words) {
  std::string command = "opdiff";
  for (const std::string& word : words) (command += ' ') += ShellWord(word);
  Print(Format("To name the faulty operator, run: {}\n", command));
}

int PrintOutcome(const msaccucmp::Outcome& outcome) {
  PrintWarnings(outcome.warnings);
  std::vector<std::string> failures = outcome.failures;
  for (const msaccucmp::TableSummary& table : outcome.tables) {
    Print(Describe(table));
    if (table.measured && table.compared == 0) {
      failures.push_back(
          Format("{}: nothing was compared; see its CompareFailReason, and check that the inputs belong "
                 "together",
                 table.path.native()));
    }
  }
  const size_t shown = std::min(outcome.files.size(), kFilesShown);
  for (size_t i = 0; i < shown; ++i) Print(PathLine(outcome.files[i]));
  if (shown < outcome.files.size()) Print(Format("and {}\n", Counted(outcome.files.size() - shown, "more file")));
  for (const std::string& line : outcome.lines) Print(Printable(line) + '\n');
  if (!outcome.main_command.empty()) PrintMainCommand(outcome.main_command);
  PrintErrors(failures);
  return failures.empty() ? kExitRan : kExitFailed;
}

int CompareAndPrint(const msaccucmp::CompareFlags& flags) { return RunAndPrint(msaccucmp::Compare, flags); }

int RunMsaccucmp(std::span<const std::string> words) {
  using namespace msaccucmp;
  return ReportingFailure(kExitFailed, [&] {
    const Command command = ParseFlags(words);
    if (const auto* flags = std::get_if<CompareFlags>(&command)) return CompareAndPrint(*flags);
    if (const auto* flags = std::get_if<ConvertFlags>(&command)) return RunAndPrint(Convert, *flags);
    if (const auto* flags = std::get_if<OverflowFlags>(&command)) return RunAndPrint(AnalyzeOverflow, *flags);
    if (const auto* flags = std::get_if<FileCompareFlags>(&command)) return RunAndPrint(FileCompare, *flags);
    Print(Help());
    return kExitRan;
  });
}

}  // namespace opdiff
