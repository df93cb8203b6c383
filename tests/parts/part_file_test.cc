#include "parts/part_file.h"

#include <gmock/gmock.h>

#include "support/error_text.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

using testing::HasSubstr;

// What reading back a part with this trace says.
std::string ErrorOf(RankTrace trace) {
  const TempFolder folder;
  const Path path = folder.path() / "part.opdiff";
  WorkerPool pool(1);
  PartWriter writer(path, {.units = {{}}, .unit_count = 1}, pool);
  writer.AddRecord({.trace = std::move(trace)});
  writer.Commit();
  return ErrorText([&] { PartReader(path).ReadUnit(nullptr); });
}

// Its checksum is right, so only a look at the indices keeps the merge within its lists.
TEST(PartFile, IsDamagedIfItsTracePointsPastItsOwnLists) {
  const RankTrace sound{.ops = 2,
                        .channels = {{}},
                        .exchanges = {{.op = 1}},
                        .sites = {{.op = 1}},
                        .occurrences = {{.op = 1}},
                        .replicas = {{.op = 1}},
                        .cells = {{}}};
  EXPECT_EQ(ErrorOf(sound), "no error");
  std::vector<RankTrace> spoiled(8, sound);
  spoiled[0].exchanges[0].op = 2;
  spoiled[1].sites[0].op = 2;
  spoiled[2].occurrences[0].op = 2;
  spoiled[3].replicas[0].op = 2;
  spoiled[4].exchanges[0].channel = 1;
  spoiled[5].cells.clear();
  spoiled[6].ops = 0;
  spoiled[7].exchanges[0].name = kNoIndex;
  for (const RankTrace& trace : spoiled) EXPECT_THAT(ErrorOf(trace), HasSubstr("part.opdiff: is damaged"));
}

}  // namespace
}  // namespace opdiff
