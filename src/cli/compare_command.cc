#include <unistd.h>

#include <cstdio>

#include "base/file.h"
#include "base/format.h"
#include "base/output_file.h"
#include "base/python.h"
#include "base/temporaries.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "parts/division.h"
#include "parts/merge.h"
#include "report/report_files.h"
#include "report/screen.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr std::string_view kTransformersHelper =
#include "embedded/cli/transformers_helper.py.inc"
    ;

int PrintVerdict(std::string screen, std::string_view verdict, const std::optional<Path>& output) {
  if (output)
    screen += Format("Wrote {}, summary.json and tensors.csv\n", Printable((*output / "report.html").native()));
  Print(screen);
  if (verdict == Name(Verdict::kIdentical) || verdict == Name(Verdict::kRounding)) return kExitSame;
  return verdict == Name(Verdict::kDifferent) ? kExitDifferent : kExitTrouble;
}

int PrintVerdict(const Result& result, const std::optional<Path>& output) {
  return PrintVerdict(RenderScreen(result, {.colour = UseColour()}), Name(result.verdict), output);
}

int RunInTransformers(const CompareArguments& arguments) {
  const CompareOptions& options = arguments.options;

  if (arguments.output) CheckReportFolder(options, *arguments.output);
  std::vector<std::string> request = {"compare",
                                      options.target,
                                      options.golden,
                                      arguments.output.value_or(""),
                                      std::to_string(arguments.threads),
                                      UseColour() ? "1" : "0"};
  for (const auto& [name, texts] : arguments.given) {
    for (const std::string& text : texts) request.insert(request.end(), {name, text});
  }
  PythonHelper helper(kTransformersHelper, Format("running {}", options.golden.native()),
                      "'opdiff[torch]' transformers");
  const std::vector<std::string> reply = helper.Call(request);
  return PrintVerdict(reply.at(1), reply.at(0), arguments.output);
}

// A job may take hours, so a log gets a line for each part.
void ShowPartsDone(size_t done, size_t count) {
  const std::string line = Format("{} of {} done", done, Counted(count, "part"));
  if (!IsLiveTerminal(STDERR_FILENO)) {
    std::fputs(Format("{}\n", line).c_str(), stderr);
  } else {
    std::fputs(Format("\r{}\x1b[K", done < count ? line : "").c_str(), stderr);
  }
}

bool IsAddress(std::string_view word) {
  if (word.starts_with("ray://")) return true;
  if (IsFile(word) || IsFolder(word) || Contains(word, "/") || word.starts_with('-')) return false;
  return word == "auto" || (Contains(word, ":") && ParseCount(word.substr(word.rfind(':') + 1)));
}

}  // namespace

int RunCompare(const CompareArguments& arguments) {
  if (!arguments.options.golden.empty() && NeedsTransformers(arguments.options.target, arguments.options.golden))
    return RunInTransformers(arguments);
  WorkerPool pool(arguments.threads);
  const Result result = CompareAndReport(arguments.options, arguments.output, pool, ProgressBar().progress());
  return PrintVerdict(result, arguments.output);
}

int RunPart(const CompareArguments& arguments, PartNumber number, bool node_local) {
  WorkerPool pool(arguments.threads);
  const SavedPart part =
      SavePart(arguments.options, number, node_local, *arguments.output, pool, ProgressBar().progress());
  Print(Format(
      "Part {} {} {}, with {}{}.\nThis is no verdict. When all parts are there, run: opdiff merge {}\n",
      number.ToString(), part.earlier == Earlier::kFinished ? "was already finished, in" : "is saved in",
      Printable(part.path.native()), Counted(part.runs, "run"),
      part.earlier == Earlier::kStale ? "; the file that was there was damaged, or of other options or inputs" : "",
      ShellWord(arguments.output->native())));
  return kExitSaved;
}

int RunOnRay(const CompareArguments& arguments, const RayOptions& ray) {
  WorkerPool pool(arguments.threads);
  if (arguments.output) CheckReportFolder(arguments.options, *arguments.output);
  const ScratchFolder scratch;
  const OutputFolder parts(arguments.output.value_or(scratch.path()) / "parts");
  const Division division(arguments.options, "--ray", false, pool);
  const RayOutcome outcome = MeasureOnRay(division, ray, parts.path(), ShowPartsDone);
  const Result result = MergeParts(outcome.parts, arguments.output, pool, ProgressBar().progress(), outcome.gaps);
  return PrintVerdict(result, arguments.output);
}

int RunMerge(const MergeArguments& arguments) {
  WorkerPool pool(arguments.threads);
  const Result result = MergeParts(arguments.parts, arguments.output, pool, ProgressBar().progress());
  return PrintVerdict(result, arguments.output);
}

std::vector<std::string> WithRayAddress(std::span<const std::string> words) {
  std::vector<std::string> completed;
  bool only_paths = false;
  for (size_t index = 0; index < words.size(); ++index) {
    only_paths = only_paths || words[index] == "--";
    const bool has_none = words[index] == "--ray=" ||
                          (words[index] == "--ray" && (index + 1 == words.size() || !IsAddress(words[index + 1])));
    if (has_none && !only_paths) {
      completed.insert(completed.end(), {"--ray", ""});
    } else {
      completed.push_back(words[index]);
    }
  }
  return completed;
}

}  // namespace opdiff
