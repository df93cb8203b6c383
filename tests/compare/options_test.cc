#include "compare/options.h"

#include <gmock/gmock.h>

#include "support/temp_folder.h"

namespace opdiff {
namespace {

std::string Typed(const CompareOptions& options) {
  std::string text;
  for (const std::vector<std::string>& option : InvocationOf(options).options) {
    for (const std::string& word : option) text += (text.empty() ? "" : " ") + word;
  }
  return text;
}

// Parts that users have kept hold this text, and are measured again if it changes.
TEST(Options, AreWrittenBackAsReleasedPartsHaveThem) {
  const TempFolder folder;
  const Path file = folder.Write("settings.yaml", "ignore: a\ntolerance: {x: exact}\nrel_l2: 3%\nshards: {w: sum}\n");
  CompareOptions options;
  ApplyOptions({{"settings", {file}},
                {"ignore", {" b"}},
                {"steps", {"0, 2-4"}},
                {"explain", {"q"}},
                {"precision", {"tf32"}},
                {"atol", {"1e-7"}},
                {"tolerance", {"y:cosine=0.9,rtol=1"}},
                {"graph", {"g.om"}},
                {"cell_mapping", {"m.yaml"}}},
               options);
  EXPECT_EQ(
      Typed(options),
      "--steps 0,2-4 --ignore a --ignore b --explain q --precision float16 --tolerance x:exact --rel-l2 0.03 "
      "--atol 1e-07 --tolerance y:rtol=1,cosine=0.9 --settings w: partial sum --cell-mapping m.yaml --graph g.om");
}

TEST(Options, EachIsWrittenBackUnderItsOwnFlag) {
  const std::map<std::string_view, std::string> values = {
      {"exact", "true"}, {"precision", "bfloat16"}, {"quantized", "int8"}, {"tolerance", "mlp:exact"}};
  for (const Option& option : Options()) {
    if (option.name == "settings") continue;
    const std::string value = values.contains(option.name) ? values.at(option.name) : "1";
    CompareOptions options;
    ApplyOptions({{std::string(option.name), {value}}}, options);
    EXPECT_EQ(Typed(options), option.Flag() + (option.placeholder.empty() ? "" : " " + value));
  }
}

}  // namespace
}  // namespace opdiff
