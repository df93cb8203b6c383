// The commands that stand in for msprobe and msaccucmp. They exit with 0 if they ran, whatever they found.

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/outputs.h"
#include "compat/msprobe/compare_dumps.h"
#include "compat/msprobe/kernels/commands.h"
#include "compat/msprobe/merge.h"
#include "compat/msprobe/overflow_check.h"
#include "compat/offline/commands.h"

namespace opdiff {
namespace {

constexpr int kExitRan = 0;
constexpr int kExitFailed = 1;

constexpr size_t kFilesShown = 8;

std::string PathLine(const Path& path) { return Printable(path.native()) + '\n'; }

// Suggests the command that would diagnose the same inputs, given the words after opdiff.
void PrintMainCommand(const std::vector<std::string>& words) {
  std::string command = "opdiff";
  for (const std::string& word : words) (command += ' ') += ShellWord(word);
  Print(Format("To name the faulty operator, run: {}\n", command));
}

std::string Describe(const msaccucmp::TableSummary& table) {
  std::string text = Format("{}  {}", PathLine(table.path), Counted(table.rows, "row"));
  if (!table.measured) return text + ".\n";
  text += Format(": {} compared, {} not.", Grouped(table.compared), Grouped(table.rows - table.compared));
  return text +
         (table.low > 0 ? Format(" The cosine is under 0.99, or undefined, in {}.\n", Grouped(table.low)) : "\n");
}

// Returns the exit status.
int PrintOutcome(const msaccucmp::Outcome& outcome) {
  PrintWarnings(outcome.warnings);
  std::vector<std::string> failures = outcome.failures;
  for (const msaccucmp::TableSummary& table : outcome.tables) {
    Print(Describe(table));
    if (table.measured && table.compared == 0) {
      failures.push_back(
          Format("{}: nothing was compared; see its rows for the reasons, and check that the inputs belong together",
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

template <typename Flags>
int RunAndPrint(msaccucmp::Outcome (*command)(const Flags&, WorkerPool&, Progress*), const Flags& flags) {
  WorkerPool pool(flags.threads);
  const msaccucmp::Outcome outcome = command(flags, pool, ProgressBar().progress());
  return PrintOutcome(outcome);
}

std::string NotCompared(uint64_t tensors) {
  return tensors > 0 ? Format(" {} not compared.", Counted(tensors, "tensor")) : "";
}

std::string Describe(const msprobe::TableOutputs& table) {
  const auto& [passed, warned, failed] = table.counts.rows;
  std::string text;
  for (const Path& part : table.parts) text += PathLine(part);
  text += Format("  {}: {} pass, {} warning, {} error.{}\n", Counted(passed + warned + failed, "row"), Grouped(passed),
                 Grouped(warned), Grouped(failed),
                 NotCompared(table.counts.tensors - std::min(table.counts.tensors, table.counts.compared)));
  return table.advice.empty() ? text : text + PathLine(table.advice);
}

uint64_t Differing(const msprobe::EntryVerdicts& verdicts) {
  return static_cast<uint64_t>(std::ranges::count(verdicts.differs, 1));
}

// Says what the search did not see, so that finding nothing is not taken for agreement.
std::string NoFirstDifference(const msprobe::Analysis& analysis) {
  uint64_t differing = 0;
  uint64_t undecided = 0;
  uint64_t missing = 0;
  for (const auto& [path, verdicts] : analysis.ranks) {
    differing += Differing(verdicts);
    undecided += verdicts.undecided;
    missing += verdicts.golden_only;
  }
  std::string text = "No first difference was found.\n";
  if (differing > 0) {
    text += Format("  The search passed over {} to Torch.empty*, Torch.fill* or Tensor.__setitem__.\n",
                   Counted(differing, "differing call"));
  }
  if (undecided > 0) text += Format("  It could not compare {}; see is_same: null.\n", Counted(undecided, "operator"));
  if (missing > 0) {
    text += Format("  The target lacks {} of the golden; it may have stopped early.\n", Counted(missing, "operator"));
  }
  return text;
}

std::string Describe(const msprobe::Analysis& analysis) {
  std::string text;
  for (const auto& [path, verdicts] : analysis.ranks) {
    const uint64_t differing = Differing(verdicts);
    text += Format("{}  {}: {} same, {} different{}.{}", PathLine(path), Counted(verdicts.differs.size(), "operator"),
                   Grouped(verdicts.differs.size() - differing - verdicts.undecided), Grouped(differing),
                   verdicts.undecided > 0 ? Format(", {} not compared", Grouped(verdicts.undecided)) : "",
                   NotCompared(verdicts.not_compared));
    text += verdicts.golden_only > 0 ? Format(" Only the golden has {} more.\n", Grouped(verdicts.golden_only)) : "\n";
  }
  if (analysis.suspects.empty()) return text + NoFirstDifference(analysis);
  text += PathLine(analysis.path);
  for (const msprobe::Suspect& suspect : analysis.suspects) {
    text += Format("  First difference on rank {}: {}\n", suspect.rank, Printable(suspect.name, 200));
  }
  return text;
}

std::vector<std::string> MainCommand(const msprobe::CompareFlags& flags) {
  std::vector<std::string> command = {flags.target, flags.golden};
  const auto add = [&](const std::string& option, const std::optional<Path>& file) {
    if (file && !file->empty()) command.insert(command.end(), {option, file->native()});
  };
  add("--data-mapping", flags.data_mapping);
  add("--cell-mapping", flags.cell_mapping);
  add("--api-mapping", flags.api_mapping);
  add("--layer-mapping", flags.layer_mapping);
  add("--matmul", flags.right_matmul);
  return command;
}

int CompareAndPrint(const msprobe::CompareFlags& flags) {
  PrintWarnings(flags.warnings);
  WorkerPool pool(flags.threads);
  const msprobe::CompareOutcome outcome = msprobe::CompareDumps(flags, pool, Print, ProgressBar().progress());
  PrintWarnings(outcome.warnings);
  for (const Path& path : outcome.data_mappings) Print(PathLine(path));
  for (const msprobe::TableOutputs& table : outcome.tables) Print(Describe(table));
  for (const msprobe::Analysis& analysis : outcome.analyses) Print(Describe(analysis));
  if (!outcome.tables.empty() || !outcome.analyses.empty()) PrintMainCommand(MainCommand(flags));
  PrintErrors(outcome.failures);
  return outcome.failures.empty() ? kExitRan : kExitFailed;
}

int MergeAndPrint(const msprobe::MergeFlags& flags) {
  WorkerPool pool(0);
  const msprobe::MergeOutcome outcome = msprobe::MergeResults(flags, pool);
  PrintWarnings(outcome.warnings);
  if (!outcome.path.empty()) {
    Print(Format("{}  {} of {}, in {}.\n", PathLine(outcome.path), Counted(outcome.rows, "row"),
                 Counted(outcome.ranks, "rank"), Counted(outcome.sheets, "sheet")));
  }
  PrintErrors(outcome.failures);
  return outcome.failures.empty() ? kExitRan : kExitFailed;
}

int CheckOverflowAndPrint(const msprobe::OverflowCheckFlags& flags) {
  WorkerPool pool(0);
  const msprobe::OverflowOutcome outcome = msprobe::CheckOverflow(flags, pool, ProgressBar().progress());
  Print(outcome.path.empty() ? "No operator makes NaN or infinity from finite inputs.\n" : PathLine(outcome.path));
  for (const msprobe::Suspect& suspect : outcome.suspects)
    Print(Format("  First on rank {}: {}\n", suspect.rank, Printable(suspect.name, 200)));
  PrintMainCommand({"check", flags.input});
  PrintErrors(outcome.failures);
  return outcome.failures.empty() ? kExitRan : kExitFailed;
}

int RunModelsAndPrint(const msprobe::OfflineWords& offline) {
  const auto run = offline.only_dump ? msprobe::OfflineDump : msprobe::CompareOfflineModel;
  msaccucmp::Outcome outcome;
  try {
    outcome = run(offline.words, ProgressBar().progress());
  } catch (const Error& error) {
    outcome.failures.emplace_back(error.what());
  }
  for (std::vector<std::string>* messages : {&outcome.warnings, &outcome.failures}) {
    for (std::string& message : *messages) message = msprobe::WithOfflineFlags(std::move(message));
  }
  return PrintOutcome(outcome);
}

}  // namespace

int RunMsaccucmp(std::span<const std::string> words) {
  using namespace msaccucmp;
  return ReportingFailure(kExitFailed, [&] {
    const Command command = ParseFlags(words);
    if (const auto* flags = std::get_if<CompareFlags>(&command)) return RunAndPrint(Compare, *flags);
    if (const auto* flags = std::get_if<ConvertFlags>(&command)) return RunAndPrint(Convert, *flags);
    if (const auto* flags = std::get_if<OverflowFlags>(&command)) return RunAndPrint(AnalyzeOverflow, *flags);
    if (const auto* flags = std::get_if<FileCompareFlags>(&command)) return RunAndPrint(FileCompare, *flags);
    Print(Help());
    return kExitRan;
  });
}

int RunMsprobe(std::span<const std::string> words) {
  return ReportingFailure(kExitFailed, [&] {
    const auto flags = msprobe::ParseFlags(words);
    if (const auto* compare = std::get_if<msprobe::CompareFlags>(&flags)) return CompareAndPrint(*compare);
    if (const auto* kernels = std::get_if<msprobe::KernelFlags>(&flags))
      return RunAndPrint(msprobe::CompareKernels, *kernels);
    if (const auto* merge = std::get_if<msprobe::MergeFlags>(&flags)) return MergeAndPrint(*merge);
    if (const auto* overflow = std::get_if<msprobe::OverflowCheckFlags>(&flags))
      return CheckOverflowAndPrint(*overflow);
    if (const auto* data = std::get_if<msaccucmp::CompareFlags>(&flags)) return RunAndPrint(msaccucmp::Compare, *data);
    if (const auto* parse = std::get_if<msaccucmp::ConvertFlags>(&flags)) return RunAndPrint(msaccucmp::Parse, *parse);
    if (const auto* offline = std::get_if<msprobe::OfflineWords>(&flags)) return RunModelsAndPrint(*offline);
    Print(std::holds_alternative<msprobe::VersionRequest>(flags) ? msprobe::VersionText() : msprobe::Help());
    return kExitRan;
  });
}

}  // namespace opdiff
