#include "models/inputs/shape_flags.h"

#include <gmock/gmock.h>

#include "support/error_text.h"

namespace opdiff {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> Sweep(std::string_view text) {
  std::vector<std::string> points;
  for (const NamedShapes& point : ExpandShapeRanges(text)) points.push_back(ShapesText(point));
  return points;
}

TEST(ShapeFlags, NamesEndAtTheLastColon) {
  const NamedShapes shapes = ParseShapes("x:0:1,3; a/b.c:0;flag:;");
  ASSERT_EQ(shapes.size(), 3);
  EXPECT_EQ(shapes[0].name, "x:0");
  EXPECT_THAT(shapes[0].shape, ElementsAre(1, 3));
  EXPECT_EQ(ShapesText(shapes), "x:0:1,3;a/b.c:0;flag:");
}

TEST(ShapeFlags, TheLastSizeVariesFastest) {
  const auto points = Sweep("a:1~5~2,7-9;b:1-2");
  ASSERT_EQ(points.size(), 12);
  EXPECT_EQ(points[0], "a:1,7;b:1");
  EXPECT_EQ(points[1], "a:1,7;b:2");
  EXPECT_EQ(points[2], "a:1,9;b:1");
  EXPECT_EQ(points[11], "a:5,9;b:2");
  EXPECT_THAT(Sweep("x:0:1,1,1,1,2~6~3"), ElementsAre("x:0:1,1,1,1,2", "x:0:1,1,1,1,5"));
  EXPECT_THAT(Sweep("x:4-2-4"), ElementsAre("x:4", "x:2"));
  EXPECT_THAT(Sweep("x:1~9223372036854775807~9223372036854775807"), ElementsAre("x:1"));
}

TEST(ShapeFlags, RefusesWhatIsNoSize) {
  for (const char* text :
       {"x:-1", "x:1,,2", "x:1~2-3", "x:1~", "x:1~2~3~4", "x:a", "x:1.5", "x:99999999999999999999"}) {
    EXPECT_THAT(ErrorText([&] { ExpandShapeRanges(text); }), HasSubstr("is not a size")) << text;
  }
  for (const char* text : {"x:1~2", "x:1-2", "x:-1"}) {
    EXPECT_THAT(ErrorText([&] { ParseShapes(text); }), HasSubstr("is not a size")) << text;
  }
  EXPECT_THAT(ErrorText([] { ExpandShapeRanges("x:3~2"); }), HasSubstr("is empty"));
  EXPECT_THAT(ErrorText([] { ExpandShapeRanges("x:1~2~0"); }), HasSubstr("is empty"));
  EXPECT_THAT(ErrorText([] { ParseShapes("1,3"); }), HasSubstr("name and a colon"));
  EXPECT_THAT(ErrorText([] { ParseShapes("x:1;x:2"); }), HasSubstr("names x twice"));
  EXPECT_THAT(ErrorText([] { ParseShapes(";"); }), HasSubstr("names no input"));
}

TEST(ShapeFlags, BoundsASweep) {
  EXPECT_EQ(ExpandShapeRanges("x:1~100,1~100").size(), kMaxSamples);
  for (const char* text : {"x:1~100,1~101", "x:0~9223372036854775807"}) {
    EXPECT_THAT(ErrorText([&] { ExpandShapeRanges(text); }), HasSubstr("more than 10,000 runs")) << text;
  }
}

}  // namespace
}  // namespace opdiff
