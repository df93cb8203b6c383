#include "base/worker_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>

#include "base/fail.h"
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

}  // namespace
}  // namespace opdiff
