#include "measure/kernel.h"

#include <gtest/gtest.h>

#include <iostream>

#include "measure/measure.h"

namespace opdiff {
namespace {

// Ends every run, whatever its filter, so that a pass is not taken to cover more than it did.
class KernelReport : public testing::Environment {
  void TearDown() override {
    for (const Kernel& kernel : SupportedKernels()) std::cout << "Kernel tested: " << kernel.name << "\n";
    for (const std::string_view name : UnsupportedKernelNames()) {
      std::cout << "Kernel NOT tested, because this machine cannot run it: " << name << "\n";
    }
  }
};

[[maybe_unused]] const auto* const kReport = testing::AddGlobalTestEnvironment(new KernelReport);

TEST(Kernels, TheFastestIsUsedAndTheLastRunsAnywhere) {
  ASSERT_FALSE(SupportedKernels().empty());
  EXPECT_EQ(KernelName(), SupportedKernels().front().name);
#if defined(__aarch64__)
  EXPECT_EQ(SupportedKernels().back().name, "NEON");
#elif defined(__x86_64__) && !defined(__AVX2__)
  std::vector<std::string_view> names = UnsupportedKernelNames();
  for (const Kernel& kernel : SupportedKernels()) names.push_back(kernel.name);
  EXPECT_EQ(names, (std::vector<std::string_view>{"AVX-512", "AVX2", "baseline"}));
#endif
}

}  // namespace
}  // namespace opdiff
