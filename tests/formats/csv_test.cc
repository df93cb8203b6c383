#include "formats/sheets/csv.h"

#include <gtest/gtest.h>

#include "support/temp_folder.h"

namespace opdiff {
namespace {

// The bytes of a file with one row for each number below `count`.
std::string Written(size_t count, size_t threads, std::string_view last_text) {
  const TempFolder folder;
  WorkerPool pool(threads);
  CsvFile csv(folder.path() / "table.csv");
  csv.WriteAll(count, pool, [&](size_t first, size_t end, CsvRows& rows) {
    for (size_t item = first; item < end; ++item) {
      rows.Integer(static_cast<int64_t>(item));
      rows.Text(item + 1 == count ? last_text : "");
      rows.EndRow();
    }
  });
  EXPECT_FALSE(IsFile(csv.path()));
  csv.Commit();
  const File file(csv.path());
  return file.ReadString(0, file.size_bytes());
}

TEST(Csv, QuotesOnlyWhereNeeded) {
  EXPECT_EQ(CsvRows::Encode("a b'c"), "a b'c");
  EXPECT_EQ(CsvRows::Encode("[1, 2]"), "\"[1, 2]\"");
  EXPECT_EQ(CsvRows::Encode("\"a\"\n"), "\"\"\"a\"\"\n\"");
}

TEST(Csv, DisarmsFormulasButNotNumbers) {
  EXPECT_EQ(CsvRows::Encode("=A1"), "'=A1");
  EXPECT_EQ(CsvRows::Encode("-1+A1"), "'-1+A1");
  EXPECT_EQ(CsvRows::Encode("@SUM(1,2)"), "\"'@SUM(1,2)\"");
  EXPECT_EQ(CsvRows::Encode("-1e-05"), "-1e-05");
}

TEST(Csv, KeepsTheOrderOfRowsOnAnyThreads) {
  for (const size_t count : {0, 1, 1024, 1025, 7000}) {
    std::string expected;
    for (size_t item = 0; item < count; ++item) expected.append(std::to_string(item)).append(",\n");
    for (const size_t threads : {1, 3}) EXPECT_EQ(Written(count, threads, ""), expected) << count;
  }
}

TEST(Csv, GetsABomEvenIfOnlyItsLastRowNeedsOne) {
  const std::string bytes = Written(3000, 1, "中");
  ASSERT_TRUE(bytes.starts_with("\xEF\xBB\xBF"));
  EXPECT_EQ(bytes.substr(3, 6), "0,\n1,\n");
  EXPECT_TRUE(bytes.ends_with("\n2999,中\n"));
}

}  // namespace
}  // namespace opdiff
