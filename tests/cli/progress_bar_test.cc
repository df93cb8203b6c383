#include "cli/terminal.h"

#include <gtest/gtest.h>

namespace opdiff {
namespace {

TEST(ProgressLine, GivesShareRateAndTimeLeft) {
  EXPECT_EQ(ProgressLine({.bytes_known = 8'000'000'000, .bytes_done = 2'000'000'000}, 1),
            "[######------------------]  25%  2.0 GB/s  3 s left");
}

TEST(ProgressLine, TakesTheRunsAheadToBeAsLarge) {
  EXPECT_EQ(ProgressLine({.runs_total = 4, .runs_done = 1, .bytes_known = 600'000'000, .bytes_done = 600'000'000}, 120),
            "[############------------]  50%  5 MB/s  2 min left  run 2 of 4");
}

TEST(ProgressLine, PromisesNothingBeforeTheStartAndNeverOverflows) {
  EXPECT_EQ(ProgressLine({}, 1), "[------------------------]   0%  0 MB/s");
  EXPECT_EQ(ProgressLine({.bytes_known = 1, .bytes_done = 5}, 1), "[#######################-]  99%  0 MB/s  1 s left");
}

}  // namespace
}  // namespace opdiff
