#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/environment.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/shortage.h"
#include "base/text.h"

namespace opdiff {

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

}  // namespace opdiff
