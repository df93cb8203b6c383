#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.h"

namespace opdiff {

// For a program that is itself a Python, and takes the place of the one beside it. Call it once, before any helper.
void SetOwnPython(const Path& python);

// OPDIFF_PYTHON, else the Python beside this program, else the one on PATH. Throws Error, which says that `job`
// (such as "reading dump.h5") needs Python and `packages` (such as "h5py").
Path FindPython(std::string_view job, std::string_view packages);

// One of the Python programs that we carry, which ends by calling opdiff_helper.serve. Requests and replies are lists
// of texts; tensors go through files. Thread-safe, one call at a time. See Process for the thread that starts it.
class PythonHelper {
 public:
  PythonHelper(std::string_view script, std::string job, std::string_view packages);

  // Calls the served function `request[0]` with the other texts. Throws Error if it raises, if a package is missing,
  // or if the helper dies. After the first of these, the helper goes on serving.
  std::vector<std::string> Call(const std::vector<std::string>& request);

 private:
  std::string ReceiveText();
  uint64_t ReceiveCount(uint64_t most);
  [[noreturn]] void Died();

  std::string job_;
  std::string packages_;
  Path python_;
  Process process_;
  std::mutex mutex_;
};

}  // namespace opdiff
