#include "base/worker_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "base/format.h"
#include "support/error_text.h"

namespace opdiff {
namespace {

TEST(WorkerPool, RunsEachIndexOfNestedLoopsOnce) {
  for (const size_t threads : {1, 2, 8}) {
    WorkerPool pool(threads);
    std::vector<std::atomic<int>> calls(50 * 20);
    pool.ForEach(50, [&](size_t outer) { pool.ForEach(20, [&](size_t inner) { ++calls[outer * 20 + inner]; }); });
    pool.ForEach(0, [&](size_t index) { ++calls[index]; });
    EXPECT_EQ(std::count(calls.begin(), calls.end(), 1), 1000) << threads;
  }
}

TEST(WorkerPool, RethrowsTheLowestFailureAndGoesOnWorking) {
  WorkerPool pool(4);
  const auto body = [](size_t index) {
    if (index >= 37) Fail("index {}", index);
  };
  for (int round = 0; round < 50; ++round) EXPECT_EQ(ErrorText([&] { pool.ForEach(100, body); }), "index 37");
}

TEST(WorkerPool, TakesAllCoresByDefault) { EXPECT_EQ(WorkerPool(0).threads(), AvailableCores()); }

// Each body waits, as for a slow disk, until more are under way than the pool has threads.
TEST(WorkerPool, AddsReadersWhileStorageKeepsThemWaiting) {
  constexpr size_t kReaders = 8;
  WorkerPool pool(2);
  std::atomic<size_t> begun = 0;
  std::atomic<size_t> accompanied = 0;
  pool.ForEachReading(kReaders, [&](size_t /*index*/) {
    ++begun;
    for (int waits = 0; begun < kReaders && waits < 60'000; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (begun == kReaders) ++accompanied;
  });
  EXPECT_EQ(accompanied, kReaders);
  EXPECT_EQ(pool.threads(), 2U);
}

TEST(WorkerPool, StartsNoMoreWorkOnceInterrupted) {
  for (const size_t threads : {1, 3}) {
    Progress progress;
    WorkerPool pool(threads, &progress);
    std::atomic<size_t> calls = 0;
    const auto body = [&](size_t /*index*/) {
      progress.interrupted = true;
      ++calls;
    };
    EXPECT_THROW(pool.ForEach(1000, body), Interrupted);
    EXPECT_LE(calls, threads);
  }
}

}  // namespace
}  // namespace opdiff
