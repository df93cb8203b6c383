#include "parts/saved.h"

#include <gmock/gmock.h>

#include <protozero/pbf_writer.hpp>

#include "parts/format_1.h"

namespace opdiff {
namespace {

constexpr uint64_t kPlenty = 1 << 20;

std::string Number(uint32_t tag, uint64_t number) {
  std::string field;
  protozero::pbf_writer(field).add_uint64(tag, number);
  return field;
}

std::string Bytes(uint32_t tag, const std::string& bytes) {
  std::string field;
  protozero::pbf_writer(field).add_bytes(tag, bytes);
  return field;
}

std::optional<UnitRecord> WithResult(const std::string& fields, uint64_t allowance_bytes = kPlenty) {
  return Decode<UnitRecord>(Bytes(1, Bytes(1, fields)), allowance_bytes);
}

// These are tags of a Result.
constexpr uint32_t kFindings = 2;
constexpr uint32_t kGaps = 3;
constexpr uint32_t kRuns = 8;
constexpr uint32_t kLoose = 11;
constexpr uint32_t kBasis = 13;

TEST(Saved, KeepsEmptyItemsAndTellsZeroFromNothing) {
  const PartHead head{.job = {.invocation = {.options = {{}, {"", "a"}, {}}}, .steps = {{0, INT64_MAX}}},
                      .files = UINT64_MAX,
                      .units = {{.run = {.step = 0}}},
                      .all_ranks = {INT64_MIN, -1, 0}};
  const PartHead read = Decode<PartHead>(Encode(head), kPlenty).value();
  EXPECT_EQ(read.job.invocation.options, head.job.invocation.options);
  EXPECT_EQ(read.job.steps, head.job.steps);
  EXPECT_EQ(read.files, head.files);
  EXPECT_EQ(read.all_ranks, head.all_ranks);
  EXPECT_EQ(read.units.at(0).run.step, 0);
  EXPECT_EQ(read.units.at(0).run.rank, std::nullopt);
}

TEST(Saved, SkipsUnknownFieldsAndTakesOthersInAnyOrder) {
  const Result read =
      WithResult(Number(kBasis, 1) + Bytes(900, "later") + Number(901, 7) + Number(kRuns, 5)).value().share;
  EXPECT_EQ(read.basis, Detail::kChecksums);
  EXPECT_EQ(read.runs, 5);
  EXPECT_EQ(read.loose, Result().loose);
}

TEST(Saved, RefusesAValueThatItsTypeDoesNotHave) {
  const auto with_pair = [](uint64_t pair) { return Bytes(kFindings, Number(1, 1) + Bytes(2, Number(27, pair))); };
  EXPECT_TRUE(WithResult(Number(kBasis, 2) + Number(kLoose, 1) + with_pair(UINT32_MAX)));
  for (const std::string& field : {Number(kBasis, 3), Number(kBasis, 256), Number(kLoose, 2), Bytes(kRuns, "a"),
                                   Number(kGaps, 0), with_pair(uint64_t{1} << 32)}) {
    EXPECT_FALSE(WithResult(field)) << testing::PrintToString(field);
  }
}

TEST(Saved, RefusesAListThatIsNotAsLongAsItSays) {
  const std::string items = Bytes(2, "a") + Bytes(2, "b");
  for (const uint64_t length : {0UL, 1UL, 2UL, 3UL, 1UL << 60})
    EXPECT_EQ(WithResult(Bytes(kGaps, Number(1, length) + items)).has_value(), length == 2) << length;
  EXPECT_FALSE(WithResult(Bytes(kGaps, items)));
}

TEST(Saved, RefusesListsThatTogetherPassTheAllowance) {
  const std::string one = Number(1, 1) + Bytes(2, "");
  const std::string lists = Bytes(kFindings, one) + Bytes(kGaps, one);
  EXPECT_TRUE(WithResult(lists, sizeof(Finding) + sizeof(std::string)));
  EXPECT_FALSE(WithResult(lists, sizeof(Finding) + sizeof(std::string) - 1));
}

TEST(Saved, RefusesARecordCutAtAnyLength) {
  const std::string bytes = Encode(UnitRecord{.share = {.findings = {{}}}, .trace = RankTrace{.cells = {{}}}});
  for (size_t size = 0; size <= bytes.size(); ++size)
    EXPECT_EQ(Decode<UnitRecord>(bytes.substr(0, size), kPlenty).has_value(), size == bytes.size()) << size;
}

TEST(Format1, RefusesAPageThatIsCutOrGrowsPastTheAllowance) {
  // It has four fields: a name, 100 empty texts, a head and no operators.
  const std::string page = std::string("\4\1n\x64") + std::string(100, '\0') + std::string("\1h\0", 3);
  const RunPage read = Decode<RunPage>(FromFormat1(FrameKind::kPage, page, kPlenty).value(), kPlenty).value();
  EXPECT_EQ(read.name + read.head, "nh");
  EXPECT_EQ(read.blamed.size(), 100);
  EXPECT_FALSE(FromFormat1(FrameKind::kPage, page, page.size()));
  for (size_t size = 0; size < page.size(); ++size)
    EXPECT_FALSE(FromFormat1(FrameKind::kPage, page.substr(0, size), kPlenty)) << size;
}

}  // namespace
}  // namespace opdiff
