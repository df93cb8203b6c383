#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/environment.h"
#include "base/format.h"
#include "base/shortage.h"
#include "base/text.h"

namespace opdiff {
namespace {

constexpr int kPatienceMilliseconds = 200;
constexpr size_t kTailBytes = 4096;
constexpr size_t kPipeBytes = 1 << 20;  // With 64 KB pages.

struct Registry {
  std::mutex mutex;
  std::map<pid_t, std::thread::id> children;  // With the thread that started each.
};

// Never destroyed, since a signal may come while the program exits.
Registry& Live() {
  static Registry& registry = *new Registry;
  return registry;
}

void Close(int& descriptor) {
  if (descriptor >= 0) close(descriptor);
  descriptor = -1;
}

// Between fork and exec, so it may call only what is safe in a signal handler.
[[noreturn]] void BecomeChild(char* const* arguments, const char* folder, int channel, int printed, pid_t parent) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_DFL);  // We ignore them.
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
  int channel[2] = {-1, -1};
  int printed[2] = {-1, -1};
  const pid_t parent = getpid();
  const std::lock_guard lock(Live().mutex);
  if (pipe2(printed, O_CLOEXEC) == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0) id_ = fork();
  if (id_ == 0) BecomeChild(arguments.data(), folder.c_str(), channel[1], printed[1], parent);
  const int error_number = errno;
  channel_ = channel[0];
  printed_ = printed[0];
  Close(channel[1]);
  Close(printed[1]);
  if (id_ < 0) {
    Close(channel_);
    Close(printed_);
    ThrowIfShortage(error_number, command[0], "started");
    Fail("{}: cannot be started ({}); check the limits on processes and memory", command[0],
         SystemReason(error_number));
  }
  fcntl(printed_, F_SETFL, O_NONBLOCK);
  setpgid(id_, id_);
  Live().children.emplace(id_, std::this_thread::get_id());
}

Process::~Process() {
  if (id_ > 0) kill(-id_, SIGKILL);
  Wait();
}

bool Process::HasEnded() const {
  siginfo_t info{};
  return waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

// False if there was nothing.
bool Process::TakePrinted() {
  char piece[kTailBytes];
  const ssize_t got = printed_ < 0 ? -1 : read(printed_, piece, sizeof(piece));
  if (got == 0) Close(printed_);
  if (got <= 0) return false;
  tail_.append(piece, static_cast<size_t>(got));
  if (tail_.size() > kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
  return true;
}

// False if the child has ended first: a child of its own may keep the channel open. With the channel closed, it also
// returns once nothing more can be printed.
bool Process::AwaitChannel(int16_t events) {
  while (channel_ >= 0 || printed_ >= 0) {
    const bool ended = HasEnded();
    pollfd both[] = {{channel_, events, 0}, {printed_, POLLIN, 0}};
    poll(both, 2, ended ? 0 : kPatienceMilliseconds);
    if (both[1].revents != 0) TakePrinted();
    if (both[0].revents != 0) return true;
    if (ended) break;
  }
  return false;
}

bool Process::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(channel_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && (errno != EAGAIN || !AwaitChannel(POLLOUT))) return false;
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

bool Process::Receive(size_t count, void* out) {
  for (size_t done = 0; done < count;) {
    if (unread_.empty()) {
      const ssize_t got = recv(channel_, received_.data(), received_.size(), MSG_DONTWAIT);
      if (got == 0 || (got < 0 && (errno != EAGAIN || !AwaitChannel(POLLIN)))) return false;
      unread_ = {received_.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))};
    }
    const size_t taken = unread_.copy(static_cast<char*>(out) + done, count - done);
    unread_.remove_prefix(taken);
    done += taken;
  }
  return true;
}

std::string Process::Wait() {
  Close(channel_);
  if (id_ < 0) return ending_;
  AwaitChannel(0);
  // Until it is reaped, no other process can get its number, so its group can safely be ended.
  siginfo_t info{};
  while (waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  const std::lock_guard lock(Live().mutex);
  kill(-id_, SIGKILL);
  waitpid(id_, nullptr, 0);
  Live().children.erase(id_);
  id_ = -1;
  // No more than a pipe holds, as one that has left the group may go on printing.
  for (size_t taken = 0; taken < kPipeBytes && TakePrinted(); taken += kTailBytes) {
  }
  Close(printed_);
  if (info.si_status != 0) {
    ending_ =
        Format("{} {}", info.si_code == CLD_EXITED ? "exited with status" : "was killed by signal", info.si_status);
  }
  return ending_;
}

std::string Process::LastWords(size_t lines) const {
  std::string tail = tail_;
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
  const std::string folders = Environment("PATH");
  for (const std::string_view folder : Split(folders, ':')) {
    if (!folder.empty() && usable(Path(folder) / name)) return std::filesystem::absolute(Path(folder) / name);
  }
  return {};
}

}  // namespace opdiff
