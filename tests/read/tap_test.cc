#include "opdiff/tap.h"

#include <gmock/gmock.h>

#include <array>

#include "read/recording/recording.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

TEST(Tap, IsReadAsAValueThatWasSavedByHand) {
  const TempFolder folder;
  const std::array<float, 6> data = {1, 2, 3, 4, 5, 6};
  const std::array<int64_t, 2> shape = {2, 3};
  opdiff_recording recording;
  opdiff_open(&recording, folder.path().c_str(), 0, 1);
  for (const int line : {10, 20})
    opdiff_tap(&recording, "layer.q", OPDIFF_FLOAT32, data.data(), 2, shape.data(), nullptr, "engine.c", line);
  ASSERT_STREQ(opdiff_close(&recording, nullptr), nullptr);

  const auto run = ReadRecording(folder.path() / "step0/rank0/recording.json");
  EXPECT_TRUE(run.saved_by_hand);
  EXPECT_THAT(run.gaps, testing::IsEmpty());
  ASSERT_EQ(run.ops.size(), 2U);
  const Operator& op = run.ops[1];
  EXPECT_EQ(op.kind, OpKind::kSaved);
  EXPECT_EQ(op.stem, "layer.q");
  EXPECT_EQ(op.call, 1);
  EXPECT_EQ(run.call_sites.at(op.call_site).at(0).line, 20);
  ASSERT_EQ(op.values.size(), 1U);
  EXPECT_EQ(op.values[0].role, Role::kOutput);
  EXPECT_THAT(op.values[0].shape(), testing::ElementsAre(2, 3));
}

}  // namespace
}  // namespace opdiff
