#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "base/progress.h"

namespace opdiff::python {

// The Python thread that called us, for one piece of work. It alone touches Python: only the main thread can handle a
// signal, and PyTorch keeps the current stream and device by thread.
class Caller {
 public:
  Progress& progress() { return progress_; }

  // Does the work on a new thread, and waits without the GIL. If a signal handler or an errand raises, it interrupts
  // the work, waits for that to unwind, and throws the same.
  void Await(const std::function<void()>& work);

  // For any thread of the work: has the caller run the errand with the GIL. Throws Interrupted.
  void Ask(const std::function<void()>& errand);

 private:
  // Whether the work has ended. Otherwise it has waited a while, or run an errand.
  bool Serve(bool on_main_thread);

  Progress progress_;
  std::mutex turn_;  // Held by the thread whose errand it is.
  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* errand_ = nullptr;
  bool ended_ = false;
  std::exception_ptr raised_;  // By Python.
};

}  // namespace opdiff::python
