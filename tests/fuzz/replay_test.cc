#include <gmock/gmock.h>

#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

Path Inputs() { return "tests/fuzz/inputs"; }

// Any other input once broke its parser. A seed that is refused would lead a fuzzer nowhere.
TEST(SavedInputs, AreRefusedIfTheirNamesSaySoAndElseTaken) {
  for (const auto& [name, target] : Targets()) {
    const std::vector<Path> paths = ListFolder(Inputs() / name);
    EXPECT_FALSE(paths.empty()) << name;
    for (const Path& path : paths) {
      const File file(path);
      const bool refused = path.filename().native().starts_with("refused-");
      EXPECT_EQ(Feed(target, file.ReadString(0, file.size_bytes())), !refused) << path;
    }
  }
}

TEST(SavedInputs, EachHaveATarget) {
  for (const Path& folder : ListFolder(Inputs())) EXPECT_TRUE(Targets().contains(folder.filename())) << folder;
}

}  // namespace
}  // namespace opdiff::fuzz
