#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <cstdint>
#include <functional>
#include <random>
#include <sstream>
#include <string>

namespace opdiff {

// Runs a RapidCheck property with a fixed seed, so that a failure repeats.
inline void ExpectAlways(int cases, const std::function<void()>& property) {
  rc::detail::TestListenerAdapter silent;
  const rc::detail::TestResult result = rc::detail::checkTestable(
      [&] { property(); }, rc::detail::TestMetadata(), rc::detail::TestParams{.seed = 1, .maxSuccess = cases}, silent);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

// Inside a property: a number from `low` to `high`, both included.
template <typename T>
T Draw(T low, T high) {
  return static_cast<T>(
      *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(static_cast<int64_t>(low), static_cast<int64_t>(high) + 1)));
}

inline std::string NoiseBytes(size_t count, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

}  // namespace opdiff
