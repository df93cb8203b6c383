#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/format.h"
#include "base/process.h"
#include "base/temporaries.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace opdiff {
namespace {

// Otherwise a result file would get the number of a closed one, and our messages with it. Writing still fails.
void FillClosedDescriptors() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// Each thread holds a few files, and a sliced tensor one for each rank. Some children try to close every possible
// descriptor, so it does not go to the billion that a container may allow.
void AllowMoreOpenFiles() {
  constexpr rlim_t kEnough = 1 << 16;
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kEnough));
  setrlimit(RLIMIT_NOFILE, &files);
}

// Neither a full pipe nor a thread that is stuck on one may keep us from ending, so this avoids stdio.
void SayInterrupted() {
  std::string_view line = "\r\x1b[Kopdiff: interrupted; no unfinished file was kept\n";
  if (!IsLiveTerminal(STDERR_FILENO)) line.remove_prefix(line.find("opdiff"));
  pollfd writable{STDERR_FILENO, POLLOUT, 0};
  if (poll(&writable, 1, 0) != 1) return;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

// Ends our children and removes our temporary files, which can hold gigabytes, before the signal ends us.
void CleanUpWhenInterrupted() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);  // As under nohup.
  }
  // A thread of its own may do what a handler may not.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int number = 0;
    if (sigwait(&signals, &number) != 0) return;
    Process::KillAll();
    Temporaries::RemoveAll();
    SayInterrupted();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(number);
  }).detach();
}

// Sets up the signals, descriptors and limits of the process, which the library must leave alone. It must run before
// any other thread starts.
void StartUp() {
  FillClosedDescriptors();
  AllowMoreOpenFiles();
  // A closed pipe or a limit on the size of a file then fails the write, so we can say so and clean up.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  CleanUpWhenInterrupted();
}

}  // namespace
}  // namespace opdiff

int main(int argc, char** argv) {
  try {
    opdiff::StartUp();
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    // A link with one of these names stands in for that tool.
    const std::string name = argc > 0 ? opdiff::Path(argv[0]).filename() : "";
    if (name == "msprobe") words.insert(words.begin(), name);
    if (name == "msaccucmp" || name == "msaccucmp.py") words.insert(words.begin(), "msaccucmp");
    return opdiff::ReportingFailure(opdiff::kExitTrouble, [&] { return opdiff::RunOpdiff(words); });
  } catch (const std::exception& error) {
    opdiff::PrintError(opdiff::Format("internal error: {}; please report it", error.what()));
  }
  return opdiff::kExitTrouble;
}
