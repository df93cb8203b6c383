#include "base/process.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/fail.h"

namespace opdiff {
namespace {

constexpr int kPatienceMilliseconds = 200;

struct Registry {
  std::mutex mutex;
  std::map<pid_t, std::thread::id> children;  // With the thread that started each.
};

Registry& Live() {
  static Registry registry;
  return registry;
}

// Between fork and exec, so it may call only what is safe in a signal handler.
[[noreturn]] void BecomeChild(char* const* arguments, const char* folder, int channel, int printed, pid_t parent) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  // Either may have a number that is about to be replaced.
  channel = fcntl(channel, F_DUPFD_CLOEXEC, Process::kChannel + 1);
  printed = fcntl(printed, F_DUPFD_CLOEXEC, Process::kChannel + 1);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(printed, STDOUT_FILENO);
  dup2(printed, STDERR_FILENO);
  dup2(channel, Process::kChannel);
  if (getppid() == parent && (*folder == '\0' || chdir(folder) == 0)) execv(arguments[0], arguments);
  _exit(127);
}

}  // namespace

Process::Process(const std::vector<std::string>& command, const Path& folder) {
  std::vector<std::string> words = command;
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  int ends[2] = {-1, -1};
  const pid_t parent = getpid();
  const std::lock_guard lock(Live().mutex);
  // glibc has no wrapper for this before 2.27.
  printed_ = static_cast<int>(syscall(SYS_memfd_create, "printed", MFD_CLOEXEC));
  if (printed_ >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) id_ = fork();
  if (id_ == 0) BecomeChild(arguments.data(), folder.c_str(), ends[1], printed_, parent);
  const int error_number = errno;
  channel_ = ends[0];
  if (ends[1] >= 0) close(ends[1]);
  if (id_ < 0) {
    Close();
    if (printed_ >= 0) close(printed_);
    Fail("{}: cannot be started ({}); check the limits on processes and open files", command[0],
         SystemReason(error_number));
  }
  setpgid(id_, id_);
  Live().children.emplace(id_, std::this_thread::get_id());
}

Process::~Process() {
  if (id_ > 0) kill(-id_, SIGKILL);
  Wait();
  close(printed_);
}

void Process::Close() {
  if (channel_ >= 0) close(channel_);
  channel_ = -1;
}

bool Process::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(channel_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

bool Process::Receive(size_t count, void* out) const {
  for (size_t done = 0; done < count;) {
    // A child of its own may hold the channel open after it has died.
    pollfd readable{channel_, POLLIN, 0};
    if (channel_ >= 0 && poll(&readable, 1, kPatienceMilliseconds) == 0) {
      siginfo_t info{};
      if (waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0)
        return false;
      continue;
    }
    const ssize_t got = recv(channel_, static_cast<char*>(out) + done, count - done, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    done += static_cast<size_t>(std::max<ssize_t>(got, 0));
  }
  return true;
}

std::string Process::Wait() {
  Close();
  if (id_ < 0) return ending_;
  // Until it is reaped, no other process can get its number, so its group can safely be ended.
  siginfo_t info{};
  while (waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  const std::lock_guard lock(Live().mutex);
  kill(-id_, SIGKILL);
  waitpid(id_, nullptr, 0);
  Live().children.erase(id_);
  id_ = -1;
  if (info.si_status != 0) {
    ending_ =
        Format("{} {}", info.si_code == CLD_EXITED ? "exited with status" : "was killed by signal", info.si_status);
  }
  return ending_;
}

std::string Process::LastWords(size_t lines) const {
  constexpr off_t kTailBytes = 4096;
  std::string tail(kTailBytes, '\0');
  const off_t start = std::max<off_t>(0, lseek(printed_, 0, SEEK_END) - kTailBytes);
  tail.resize(static_cast<size_t>(std::max<ssize_t>(0, pread(printed_, tail.data(), tail.size(), start))));
  std::string words;
  for (; lines > 0; --lines) {
    tail.erase(tail.find_last_not_of(" \t\r\n") + 1);
    if (tail.empty()) break;
    const size_t line = tail.rfind('\n') + 1;
    words.insert(0, tail.substr(tail.find_first_not_of(" \t", line)) + (words.empty() ? "" : " | "));
    tail.resize(line);
  }
  return words;
}

void Process::KillAll() {
  // It stays locked, so that no thread starts another child, or reports the death of one.
  Live().mutex.lock();
  for (const auto& [child, starter] : Live().children) kill(-child, SIGKILL);
}

void Process::KillStartedBy(std::thread::id thread) {
  const std::lock_guard lock(Live().mutex);
  for (const auto& [child, starter] : Live().children) {
    if (starter == thread) kill(-child, SIGKILL);
  }
}

Path FindProgram(const std::string& name) {
  const auto usable = [](const Path& path) { return IsFile(path) && access(path.c_str(), X_OK) == 0; };
  if (name.find('/') != std::string::npos) return usable(name) ? std::filesystem::absolute(name) : Path();
  const char* variable = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): nothing sets the environment.
  for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), folder.size() + 1));
    if (!folder.empty() && usable(Path(folder) / name)) return std::filesystem::absolute(Path(folder) / name);
  }
  return {};
}

}  // namespace opdiff
