#include "base/worker_pool.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace opdiff {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kWatchInterval = std::chrono::milliseconds(10);

// 30 hide a few milliseconds of latency. Each holds a few descriptors, so a low limit on those allows fewer.
size_t MostSpares() {
  rlimit files{};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 ? std::min<size_t>(30, files.rlim_cur / 32) : 0;
}

struct Loop {
  size_t count;
  const WorkerPool::Body& body;
  const Progress* progress;
  bool reading;
  std::atomic<size_t> next = 0;
  size_t helpers = 0;  // Guarded by the crew's mutex.
  std::mutex failure_mutex;
  std::exception_ptr failure;
  size_t failed_index = 0;

  bool HasWork() const { return next < count; }

  void Drain() {
    for (size_t index = next++; index < count; index = next++) {
      try {
        if (progress != nullptr) progress->ThrowIfInterrupted();
        body(index);
      } catch (...) {
        // Every lower index is already taken, so the lowest failure is the same whatever the thread count.
        next = count;
        const std::lock_guard lock(failure_mutex);
        if (!failure || index < failed_index) {
          failure = std::current_exception();
          failed_index = index;
        }
      }
    }
  }
};

// What the process has used so far.
struct Usage {
  Clock::time_point time = Clock::now();
  double cpu_seconds = 0;
  int64_t waits = 0;  // How much more often a thread blocked than it was put off its core.

  Usage() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    for (const timeval& part : {usage.ru_utime, usage.ru_stime})
      cpu_seconds += static_cast<double>(part.tv_sec) + 1e-6 * static_cast<double>(part.tv_usec);
    waits = usage.ru_nvcsw - usage.ru_nivcsw;
  }

  // Cores that another program takes lower our share too, but do not make our threads block.
  bool WaitedSince(const Usage& before, size_t threads) const {
    const double offered = std::chrono::duration<double>(time - before.time).count() * static_cast<double>(threads);
    return waits - before.waits > 1 && cpu_seconds - before.cpu_seconds < 0.75 * offered;
  }
};

}  // namespace

class WorkerPool::Crew {
 public:
  Crew(size_t threads, const Progress* progress) : progress_(progress) {
    while (workers_.size() + 1 < threads && Start(workers_, [this] { Work(false); })) {
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    for (auto* sleepers : {&idle_workers_, &idle_spares_, &reading_began_}) sleepers->notify_all();
  }

  size_t threads() const { return workers_.size() + 1; }

  void Run(size_t count, const Body& body, bool reading) {
    Loop loop{count, body, progress_, reading};
    if (count <= 1 || workers_.empty()) {
      loop.Drain();
    } else {
      Share(loop);
    }
    if (loop.failure) std::rethrow_exception(loop.failure);
  }

 private:
  // Under a limit on threads, fewer give the same results.
  static bool Start(std::vector<std::jthread>& threads, const std::function<void()>& work) {
    try {
      threads.emplace_back(work);
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  void Share(Loop& loop) {
    std::unique_lock lock(mutex_);
    loops_.push_back(&loop);
    owners_.notify_all();
    Recruit(loop);
    if (loop.reading) {
      if (watcher_.empty()) Start(watcher_, [this] { Watch(); });
      reading_began_.notify_all();
    }
    lock.unlock();
    loop.Drain();
    lock.lock();
    while (loop.helpers > 0) {
      if (!Help(lock, &loop, loop.reading)) owners_.wait(lock);
    }
    std::erase(loops_, &loop);
  }

  // Wakes no more threads than the loop has work for.
  void Recruit(const Loop& loop) {
    const size_t others = loop.count - 1;
    for (size_t i = 0; i < std::min(others, workers_.size()); ++i) idle_workers_.notify_one();
    for (size_t i = 0; loop.reading && i < std::min(others, spares_.size()); ++i) idle_spares_.notify_one();
  }

  void Work(bool spare) {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      if (!Help(lock, nullptr, spare)) (spare ? idle_spares_ : idle_workers_).wait(lock);
    }
  }

  // Works on the newest loop that has work left and is newer than `oldest`, if there is one.
  bool Help(std::unique_lock<std::mutex>& lock, const Loop* oldest, bool only_reading) {
    for (auto it = loops_.rbegin(); it != loops_.rend() && *it != oldest; ++it) {
      Loop& loop = **it;
      if (!loop.HasWork() || (only_reading && !loop.reading)) continue;
      ++loop.helpers;
      lock.unlock();
      loop.Drain();
      lock.lock();
      if (--loop.helpers == 0) owners_.notify_all();
      return true;
    }
    return false;
  }

  bool HasReadingLeft() const {
    return std::ranges::any_of(loops_, [](const Loop* loop) { return loop->reading && loop->HasWork(); });
  }

  // Doubles the readers for as long as they leave the cores idle.
  void Watch() {
    const size_t most = MostSpares();
    std::unique_lock lock(mutex_);
    while (spares_.size() < most) {
      reading_began_.wait(lock, [&] { return stopping_ || HasReadingLeft(); });
      const Usage before;
      if (reading_began_.wait_for(lock, kWatchInterval, [&] { return stopping_; })) return;
      if (!HasReadingLeft() || !Usage().WaitedSince(before, threads())) continue;
      const size_t wanted = std::min(most, threads() + 2 * spares_.size());
      while (spares_.size() < wanted) {
        if (!Start(spares_, [this] { Work(true); })) return;
      }
    }
  }

  const Progress* progress_;
  std::mutex mutex_;
  std::condition_variable idle_workers_;
  std::condition_variable idle_spares_;
  std::condition_variable owners_;  // Of loops that others have yet to finish.
  std::condition_variable reading_began_;
  std::vector<Loop*> loops_;
  bool stopping_ = false;
  std::vector<std::jthread> workers_;
  std::vector<std::jthread> spares_;
  std::vector<std::jthread> watcher_;  // At most one. It is joined first, as it adds to the spares.
};

size_t AvailableCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return static_cast<size_t>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

WorkerPool::WorkerPool(size_t threads, const Progress* progress)
    : crew_(std::make_unique<Crew>(threads == 0 ? AvailableCores() : threads, progress)) {}

WorkerPool::~WorkerPool() = default;

size_t WorkerPool::threads() const { return crew_->threads(); }

void WorkerPool::ForEach(size_t count, const Body& body) { crew_->Run(count, body, false); }

void WorkerPool::ForEachReading(size_t count, const Body& body) { crew_->Run(count, body, true); }

}  // namespace opdiff
