#include "base/python.h"

#include <csignal>
#include <cstdlib>

#include "base/environment.h"
#include "base/format.h"
#include "base/limits.h"
#include "base/shortage.h"

namespace opdiff {
namespace {

constexpr std::string_view kHelperModule =
#include "embedded/base/opdiff_helper.py.inc"
    ;

// With -c, Python would import from the working folder, which may be somebody's dump.
constexpr const char* kStart = R"(import sys
sys.path[:] = [folder for folder in sys.path if folder]
module = sys.modules["opdiff_helper"] = type(sys)("opdiff_helper")
exec(compile(sys.argv[1], "opdiff_helper.py", "exec"), module.__dict__)
module.start(sys.argv[2]))";

void AppendCount(std::string& out, uint64_t count) { out.append(reinterpret_cast<const char*>(&count), sizeof(count)); }

Path& OwnPython() {
  static Path python;
  return python;
}

}  // namespace

void SetOwnPython(const Path& python) { OwnPython() = python; }

Path FindPython(std::string_view job, std::string_view packages) {
  const std::string chosen = Environment("OPDIFF_PYTHON");
  if (!chosen.empty()) {
    Path python = FindProgram(chosen);
    if (python.empty()) {
      Fail("{}: OPDIFF_PYTHON names this, which is not a program; {} needs it to be a Python with {}", chosen, job,
           packages);
    }
    return python;
  }
  std::error_code ignored;
  const Path beside = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const Path& name : {OwnPython(), beside / "python3", beside / "python", Path("python3"), Path("python")}) {
    if (Path python = FindProgram(name); !python.empty()) return python;
  }
  Fail("{} needs Python, and there is none on PATH; install it and run pip install {}, or set OPDIFF_PYTHON", job,
       packages);
}

PythonHelper::PythonHelper(std::string_view script, std::string job, std::string_view packages)
    : job_(std::move(job)),
      packages_(packages),
      python_(FindPython(job_, packages)),
      // -B keeps Python from writing beside the user's scripts.
      process_({python_, "-B", "-c", kStart, std::string(kHelperModule), std::string(script)}) {}

std::vector<std::string> PythonHelper::Call(const std::vector<std::string>& request) {
  std::string bytes;
  AppendCount(bytes, request.size());
  for (const std::string& text : request) {
    AppendCount(bytes, text.size());
    bytes += text;
  }
  const std::lock_guard lock(mutex_);
  if (!process_.Send(bytes)) Died();
  const uint64_t count = ReceiveCount(kMaxHeaderBytes / sizeof(std::string));
  const std::string outcome = ReceiveText();
  std::vector<std::string> reply;
  while (reply.size() + 1 < count) reply.push_back(ReceiveText());
  if (outcome == "done") return reply;
  const std::string reason = reply.empty() ? outcome : reply[0];
  if (outcome == "refused") throw Error(reason);
  if (outcome == "short") throw Shortage(reason);
  if (outcome == "missing") {
    Fail("{0}: {1}, which {2} needs; run {0} -m pip install {3}, or set OPDIFF_PYTHON to a Python that has it",
         python_.native(), reason, job_, packages_);
  }
  Fail("{} failed in Python: {}", job_, reason);
}

uint64_t PythonHelper::ReceiveCount(uint64_t most) {
  uint64_t count = 0;
  if (!process_.Receive(sizeof(count), &count) || count > most) Died();
  return count;
}

std::string PythonHelper::ReceiveText() {
  std::string text(ReceiveCount(kMaxHeaderBytes), '\0');
  if (!process_.Receive(text.size(), text.data())) Died();
  return text;
}

void PythonHelper::Died() {
  const std::string ending = process_.Wait();
  const std::string words = process_.LastWords();
  Fail("{}: {} while {}{}; {}", python_.native(), ending.empty() ? "ended" : ending, job_,
       words.empty() ? "" : Format(", after saying \"{}\"", words),
       ending.ends_with(Format("signal {}", SIGKILL))
           ? "it may have run out of memory"
           : Format("check that this is Python 3.9 or later, with a working {}", packages_));
}

}  // namespace opdiff
