#include "formats/sheets/xlsx.h"

#include <gtest/gtest.h>

#include "formats/sheets/table_reader.h"
#include "formats/zip/zip.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

TEST(Xlsx, ReadsBackAnyText) {
  const std::vector<std::string> texts = {"<a&b>", "_x0041_", "\x01\t\r\n", " a ", "=A1", "中😀", "_x"};
  const TempFolder folder;
  WorkerPool pool(1);
  XlsxFile file(folder.path() / "book.xlsx");
  const std::string token = file.Share("_x005F_ shared");
  const Column columns[] = {{"text"}, {"recurring"}};
  const auto format = [&](size_t first, size_t end, CellRows& rows) {
    for (size_t i = first; i < end; ++i) {
      rows.Text(texts[i]);
      rows.Recurring(token);
      rows.EndRow();
    }
  };
  file.Write({"a/b", columns, texts.size(), texts.size(), format}, pool);
  file.Commit();

  std::vector<std::string> found;
  ReadXlsx(folder.path() / "book.xlsx", [&](const TableRow& row) {
    if (row.number == 1) return;
    found.emplace_back(row.cells[0]);
    EXPECT_EQ(row.cells[1], "_x005F_ shared");
  });
  EXPECT_EQ(found, texts);
}

TEST(ZipWriter, WidensAMemberOfOver4GiB) {
  const TempFolder folder;
  DeflatedPiece piece;
  piece.Assign(std::string(4 << 20, 'x'));
  ZipWriter writer(folder.path() / "wide.zip");
  writer.BeginMember("wide");
  for (int i = 0; i < 1025; ++i) writer.Append(piece);
  writer.EndMember();
  writer.AddMember("narrow", "text");
  writer.Commit();

  const ZipArchive zip(std::make_shared<File>(folder.path() / "wide.zip"));
  ASSERT_EQ(zip.members().size(), 2U);
  EXPECT_EQ(zip.members()[0].size_bytes, uint64_t{1025} << 22);
  EXPECT_EQ(zip.Open(zip.members()[0]).source->ReadString((4 << 20) - 1, 2), "xx");
  EXPECT_EQ(zip.Open(zip.members()[1]).source->ReadString(0, 4), "text");
}

}  // namespace
}  // namespace opdiff
