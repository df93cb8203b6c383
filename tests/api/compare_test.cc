#include "opdiff/compare.h"

#include <gmock/gmock.h>

#include <sstream>

#include "support/error_text.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kTarget = "examples/demo/target";
constexpr const char* kGolden = "examples/demo/golden";

TEST(ComparePaths, NamesTheFault) {
  const Comparison comparison = ComparePaths(kTarget, kGolden);
  EXPECT_EQ(comparison.verdict, Comparison::Verdict::kDifferent);
  EXPECT_THAT(comparison.screen, StartsWith("Different: 1 of 24 operators"));
  EXPECT_THAT(comparison.summary_json, HasSubstr("\"compared\": " + std::to_string(comparison.counts.compared) + ","));
  ASSERT_EQ(comparison.findings.size(), 1);
  const Comparison::Finding& finding = comparison.findings[0];
  EXPECT_EQ(finding.op, "Functional.gelu.1.forward");
  EXPECT_THAT(finding.golden_ops, ElementsAre(finding.op));
  EXPECT_EQ(finding.tensor, finding.op + ".output.0");
  EXPECT_EQ(finding.step, 0);
  EXPECT_EQ(finding.rank, 0);
  EXPECT_EQ(finding.pattern, "region");
  EXPECT_NEAR(finding.error, 0.35, 0.01);
  EXPECT_LT(finding.expected_error, 0.05);
  EXPECT_THAT(finding.explanation, HasSubstr("rows 28-31"));
}

TEST(ComparePaths, FindsARunIdenticalToItself) {
  EXPECT_EQ(ComparePaths(kGolden, kGolden).verdict, Comparison::Verdict::kIdentical);
}

TEST(ComparePaths, DoesNotPassWhatItCannotRead) {
  const TempFolder folder;
  std::filesystem::copy(kGolden, folder.path(), std::filesystem::copy_options::recursive);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
    if (entry.path().extension() == ".pt") std::filesystem::resize_file(entry, 10);
  }
  const Comparison comparison = ComparePaths(folder.path(), kGolden);
  EXPECT_EQ(comparison.verdict, Comparison::Verdict::kIncomplete);
  EXPECT_GT(comparison.counts.not_compared, 0);
  EXPECT_FALSE(comparison.warnings.empty());
}

TEST(ComparePaths, ReadsSettingsAndWritesTheFiles) {
  const TempFolder folder;
  const Path output = folder.path() / "out";
  const Comparison comparison = ComparePaths(
      kTarget, kGolden, {.threads = 1, .settings = folder.Write("settings.yaml", "rel_l2: 0.9\n"), .output = output});
  EXPECT_EQ(comparison.verdict, Comparison::Verdict::kRounding);
  std::ostringstream written;
  written << std::ifstream(output / "summary.json").rdbuf();
  EXPECT_EQ(written.str(), comparison.summary_json);
  EXPECT_TRUE(std::filesystem::exists(output / "report.html"));
  EXPECT_TRUE(std::filesystem::exists(output / "tensors.csv"));
}

TEST(ComparePaths, RefusesMistakes) {
  EXPECT_THAT(ErrorText([] { ComparePaths("absent", kGolden); }), StartsWith("absent: "));
  EXPECT_THAT(ErrorText([] { ComparePaths(kTarget, kGolden, {.threads = -1}); }), StartsWith("threads: -1"));
  EXPECT_THAT(ErrorText([] { ComparePaths(kTarget, kGolden, {.settings = "no.yaml"}); }), StartsWith("no.yaml: "));
}

}  // namespace
}  // namespace opdiff
