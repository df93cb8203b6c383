#include "binding/caller.h"

#include <chrono>
#include <thread>

#include "base/process.h"
#include "binding/binding.h"

namespace opdiff::python {
namespace {

constexpr auto kSignalInterval = std::chrono::milliseconds(30);

bool OnMainThread() {
  const nb::module_ threading = nb::module_::import_("threading");
  return threading.attr("get_ident")().equal(threading.attr("main_thread")().attr("ident"));
}

}  // namespace

void Caller::Await(const std::function<void()>& work) {
  const bool on_main_thread = OnMainThread();
  std::exception_ptr thrown;
  {
    const nb::gil_scoped_release released;
    const std::jthread worker([&] {
      try {
        work();
      } catch (...) {
        thrown = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      ended_ = true;
      changed_.notify_all();
    });
    while (!Serve(on_main_thread)) {
      if (raised_) Process::KillStartedBy(worker.get_id());
    }
  }
  if (raised_ || thrown) std::rethrow_exception(raised_ ? raised_ : thrown);
}

bool Caller::Serve(bool on_main_thread) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kSignalInterval, [&] { return ended_ || errand_ != nullptr; });
  if (ended_) return true;
  const std::function<void()>* errand = errand_;
  lock.unlock();
  if (!raised_ && (on_main_thread || errand != nullptr)) {
    const nb::gil_scoped_acquire acquired;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (errand != nullptr) (*errand)();
    } catch (const std::exception&) {
      raised_ = std::current_exception();
      progress_.interrupted = true;
    }
  }
  if (errand == nullptr) return false;
  lock.lock();
  errand_ = nullptr;
  changed_.notify_all();
  return false;
}

void Caller::Ask(const std::function<void()>& errand) {
  const std::lock_guard turn(turn_);
  std::unique_lock lock(mutex_);
  errand_ = &errand;
  changed_.notify_all();
  changed_.wait(lock, [&] { return errand_ == nullptr; });
  progress_.ThrowIfInterrupted();
}

}  // namespace opdiff::python
