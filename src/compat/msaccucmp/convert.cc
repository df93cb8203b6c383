#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/output_file.h"
#include "base/output_folder.h"
#include "base/text.h"
#include "compat/msaccucmp/commands.h"
#include "compat/msaccucmp/unpacker.h"
#include "read/ascend/dump_name.h"

namespace opdiff::msaccucmp {
namespace {

constexpr std::string_view kFailureList = "convert_failed_file_list.txt";

bool IsAtbFile(const Path& path) { return path.extension() == ".bin"; }

// A damaged dump is known by its name, and a renamed one by its content.
bool IsDump(const Path& path) {
  const std::string file_name = path.filename();
  if (const std::optional<ascend::DumpName> name = ascend::ParseDumpName(file_name)) {
    return name->kind != ascend::DumpKind::kNumpy;
  }
  return file_name.find_first_not_of("0123456789") == std::string::npos || ascend::LooksLikeDump(path);
}

std::vector<Path> FilesIn(const Path& folder, bool with_atb, Outcome& outcome) {
  std::vector<Path> files;
  std::vector<std::string> skipped;
  for (const Path& path : ListFolder(folder)) {
    if (IsFolder(path) || path.filename() == "mapping.csv") continue;
    if ((with_atb && IsAtbFile(path)) || IsDump(path)) {
      files.push_back(path);
    } else {
      skipped.push_back(Printable(path.filename().native(), 100));
    }
  }
  if (files.empty()) {
    Fail("{}: holds no dump file; give the folder that holds the files themselves, as those below it are not searched",
         folder.native());
  }
  if (!skipped.empty()) {
    outcome.warnings.push_back(Format("{}: skipped what is not a dump: {}", folder.native(), Listed(skipped, 3)));
  }
  return files;
}

std::vector<Path> ListedFiles(const std::string& list) {
  std::vector<Path> files;
  std::set<Path> names;
  for (const Path path : Split(list, ',')) {
    if (path.empty() || std::ranges::find(files, path) != files.end()) continue;
    if (!names.insert(path.filename()).second) {
      Fail(
          "{}: has the name of another file in the list, so their results would replace each other; convert them "
          "into two folders",
          path.native());
    }
    files.push_back(path);
  }
  if (files.empty()) Fail("-d names no file; give a dump, several between commas, or a folder");
  return files;
}

// A line for each dump: its path, and the parts that failed. Those of earlier commands stay.
void ListFailures(const std::vector<Unpacked>& done, const Path& folder, Outcome& outcome) {
  std::string text;
  for (const Unpacked& unpacked : done) {
    if (unpacked.failures.empty()) continue;
    text += AbsolutePath(unpacked.dump.native());
    for (const std::string& part : unpacked.failed_parts) (text += ',') += part;
    text += '\n';
  }
  if (text.empty()) return;
  const OutputFolder held(folder, [] {});  // Other commands may be adding to the list too.
  OutputFile list(folder / kFailureList);
  if (IsFile(list.path())) {
    const File earlier(list.path());
    list.Write(earlier.ReadString(0, earlier.size_bytes()));
  }
  list.Write(text);
  list.Commit();
  outcome.lines.push_back(Format("What failed is listed in {}", list.path().native()));
}

Outcome UnpackAll(const ConvertFlags& flags, bool with_atb, WorkerPool& pool, Progress* progress) {
  Outcome outcome;
  const Path given = flags.dumps;
  const std::vector<Path> files = IsFolder(given) ? FilesIn(given, with_atb, outcome)
                                  : IsFile(given) ? std::vector{given}
                                                  : ListedFiles(flags.dumps);
  const bool several = IsFolder(given) || files.size() > 1;
  if (several && (flags.shape || flags.tensor)) {
    Fail("{}: -s, -i and -o need a single dump file; give one, or leave them out", flags.dumps);
  }
  Unpacker unpacker(flags);
  std::vector<Unpacked> done(files.size());
  if (progress != nullptr) progress->runs_total = files.size();
  pool.ForEach(files.size(), [&](size_t i) {
    done[i] = with_atb && IsAtbFile(files[i]) ? unpacker.UnpackAtb(files[i]) : unpacker.Unpack(files[i]);
    if (progress != nullptr) ++progress->runs_done;
  });
  for (const Unpacked& unpacked : done) unpacked.AddTo(outcome);
  unpacker.Finish(done, outcome);
  if (several) ListFailures(done, flags.output, outcome);
  if (outcome.files.empty() && outcome.failures.empty()) {
    outcome.failures.push_back(Format("{}: nothing was converted; dump with inputs or outputs", flags.dumps));
  }
  return outcome;
}

}  // namespace

Outcome Convert(const ConvertFlags& flags, WorkerPool& pool, Progress* progress) {
  return UnpackAll(flags, false, pool, progress);
}

Outcome Parse(const ConvertFlags& flags, WorkerPool& pool, Progress* progress) {
  return UnpackAll(flags, true, pool, progress);
}

}  // namespace opdiff::msaccucmp
