#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

#include "base/environment.h"
#include "base/file.h"
#include "base/format.h"
#include "base/shortage.h"
#include "base/text.h"

namespace opdiff {
namespace {

using namespace std::chrono_literals;

std::string Duration(double seconds) {
  if (seconds < 90) return Format("{:.0f} s", std::max(seconds, 1.0));
  return seconds < 5400 ? Format("{:.0f} min", seconds / 60) : Format("{:.1f} h", seconds / 3600);
}

void Paint(const std::stop_token& stop, const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any wake;
  bool painted = false;
  while (!wake.wait_for(lock, stop, painted ? 100ms : 1000ms, [&] { return stop.stop_requested(); })) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::fputs(Format("\r{}\x1b[K", ProgressLine(progress, elapsed.count())).c_str(), stderr);
    painted = true;
  }
  if (painted) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

void Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    const int reason = errno;
    Fail("standard output cannot be written: {}; {}", SystemReason(reason),
         reason == EPIPE ? "its reader has ended, so the rest is not shown" : "send it somewhere else");
  }
}

void PrintError(std::string_view message) {
  constexpr size_t kMessageCharacters = 2000;
  std::fputs(Format("opdiff: {}\n", Printable(message, kMessageCharacters)).c_str(), stderr);
}

int ReportingFailure(int status, const std::function<int()>& command) {
  try {
    return command();
  } catch (const Error& error) {
    PrintError(error.what());
  } catch (const Shortage& shortage) {
    PrintError(shortage.what());
  } catch (const std::bad_alloc&) {
    PrintError("out of memory; compare one rank at a time, or dump fewer modules");
  }
  return status;
}

void PrintErrors(const std::vector<std::string>& messages) {
  for (const std::string& message : messages) PrintError(message);
}

void PrintWarnings(const std::vector<std::string>& messages) {
  for (const std::string& message : messages) PrintError("warning: " + message);
}

bool IsLiveTerminal(int descriptor) { return isatty(descriptor) != 0 && Environment("TERM") != "dumb"; }

bool UseColour() { return IsLiveTerminal(STDOUT_FILENO) && Environment("NO_COLOR").empty(); }

std::string ProgressLine(const Progress& progress, double elapsed_seconds) {
  constexpr size_t kWidth = 24;
  const auto done = static_cast<double>(progress.bytes_done);
  // The runs ahead are taken to be as large as those so far.
  const uint64_t runs = std::max<uint64_t>(progress.runs_total, 1);
  const uint64_t started = std::min(progress.runs_done + 1, runs);
  const double total =
      static_cast<double>(progress.bytes_known) * static_cast<double>(runs) / static_cast<double>(started);
  const double share = total > 0 ? std::min(done / total, 0.99) : 0;
  const auto filled = static_cast<size_t>(share * kWidth);
  const double rate = done / elapsed_seconds;
  std::string line =
      Format("[{}{}] {:3.0f}%  {}", std::string(filled, '#'), std::string(kWidth - filled, '-'), 100 * share,
             rate >= 1e9 ? Format("{:.1f} GB/s", rate / 1e9) : Format("{:.0f} MB/s", rate / 1e6));
  if (share > 0) line += Format("  {} left", Duration(elapsed_seconds * (1 - share) / share));
  if (runs > 1) line += Format("  run {} of {}", started, runs);
  return line;
}

ProgressBar::ProgressBar() {
  if (IsLiveTerminal(STDERR_FILENO))
    painter_ = std::jthread([this](const std::stop_token& stop) { Paint(stop, progress_); });
}

}  // namespace opdiff
