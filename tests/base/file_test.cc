#include "base/file.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/output_file.h"
#include "support/error_text.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Content(const Path& path) {
  const File file(path);
  return file.ReadString(0, file.size_bytes());
}

TEST(ByteSource, ChecksARangeBeforeItAllocates) {
  const MemorySource source("five", "hello");
  EXPECT_EQ(source.ReadString(1, 4), "ello");
  EXPECT_EQ(source.ReadString(5, 0), "");
  EXPECT_THAT(ErrorText([&] { source.ReadString(1, 5); }), HasSubstr("five: truncated at byte 5"));
  EXPECT_THROW(source.ReadString(6, 0), Error);
  EXPECT_THROW(source.ReadString(2, UINT64_MAX), Error);
}

TEST(CheckedMulAdd, NoticesEitherOverflow) {
  EXPECT_EQ(CheckedMulAdd(3, 4, 5), 17U);
  EXPECT_FALSE(CheckedMulAdd(uint64_t{1} << 32, uint64_t{1} << 32, 0));
  EXPECT_FALSE(CheckedMulAdd(UINT64_MAX, 1, 1));
}

TEST(File, ReadsAlikeWhenOpenCachedOrReleased) {
  const TempFolder folder;
  File file(folder.Write("lr=1e-4 输出", "abcdef"));
  EXPECT_EQ(file.ReadString(2, 3), "cde");
  file.CacheIfSmall();
  EXPECT_EQ(file.ReadString(2, 3), "cde");
  file.Release();
  EXPECT_EQ(file.ReadString(2, 3), "cde");
}

TEST(File, ReportsAFileThatShrinks) {
  const TempFolder folder;
  const File file(folder.Write("a", "abcdef"));
  std::filesystem::resize_file(file.name(), 2);
  EXPECT_THAT(ErrorText([&] { file.ReadString(0, 6); }), HasSubstr("shrank"));
}

TEST(File, ReportsAReleasedFileThatWasWrittenAgain) {
  const TempFolder folder;
  File file(folder.Write("a", "abcdef"));
  file.Release();
  const auto first = std::filesystem::last_write_time(file.name());
  std::filesystem::last_write_time(folder.Write("a", "uvwxyz"), first + std::chrono::seconds(1));
  EXPECT_THAT(ErrorText([&] { file.ReadString(0, 6); }), HasSubstr("changed while it was read"));
}

TEST(File, ReportsAFileThatWasWrittenAgainWhileItStayedOpen) {
  const TempFolder folder;
  File file(folder.Write("a", "abcdef"));
  ASSERT_TRUE(file.MayStayOpen());
  EXPECT_EQ(file.ReadString(2, 3), "cde");
  const auto first = std::filesystem::last_write_time(file.name());
  std::filesystem::last_write_time(folder.Write("a", "uvwxyz"), first + std::chrono::seconds(1));
  EXPECT_THAT(ErrorText([&] { file.ReadString(0, 6); }), HasSubstr("changed while it was read"));
}

TEST(Allowance, TakesAShareBackWhenItIsDestroyed) {
  Allowance allowance(5);
  Allowance::Share first = allowance.Take(3);
  EXPECT_NE(first, nullptr);
  EXPECT_EQ(allowance.Take(3), nullptr);
  EXPECT_NE(allowance.Take(2), nullptr);
  first.reset();
  EXPECT_NE(allowance.Take(5), nullptr);
  EXPECT_EQ(allowance.Take(6), nullptr);
}

TEST(File, RefusesWhatIsNoFileWithoutBlocking) {
  const TempFolder folder;
  const Path pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT(ErrorText([&] { Content(pipe); }), HasSubstr("pipe: is not a regular file"));
  EXPECT_THAT(ErrorText([&] { Content(folder.path()); }), HasSubstr("is not a regular file"));
  EXPECT_THAT(ErrorText([&] { Content(folder.path() / "gone"); }), HasSubstr("gone: the file is missing"));
}

TEST(File, FollowsLinks) {
  const TempFolder folder;
  const Path link = folder.path() / "link";
  std::filesystem::create_symlink(folder.Write("blob", "x"), link);
  EXPECT_TRUE(IsFile(link));
  EXPECT_FALSE(IsFolder(link));
  EXPECT_EQ(Content(link), "x");
}

TEST(ListFolder, IsInNaturalOrderWithoutHiddenEntries) {
  const TempFolder folder;
  for (const char* name : {"rank10", ".DS_Store", "rank2"}) folder.Write(name, "");
  EXPECT_THAT(ListFolder(folder.path()), ElementsAre(folder.path() / "rank2", folder.path() / "rank10"));
  EXPECT_THROW(ListFolder(folder.path() / "gone"), Error);
}

TEST(OutputFile, ReplacesAFileOnlyAtCommit) {
  const TempFolder folder;
  const Path path = folder.Write("a", "old");
  OutputFile out(path);
  out.Write("b");
  out.Prepend("a");
  out.Write("c");
  EXPECT_EQ(Content(path), "old");
  out.Commit();
  EXPECT_EQ(Content(path), "abc");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(OutputFile, LeavesNothingWithoutCommit) {
  const TempFolder folder;
  OutputFile(folder.path() / "new" / "a").Write("draft");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() / "new"));
}

TEST(OutputFolder, HasOneHolderAndRemovesOnlyWhatItCreatedInVain) {
  const TempFolder folder;
  const Path path = folder.path() / "a" / "b";
  {
    const OutputFolder held(path);
    EXPECT_THAT(ErrorText([&] { const OutputFolder rival(path / "."); }), HasSubstr("another opdiff is writing"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  {
    const OutputFolder held(path);
    OutputFile(path / "result").Commit();
  }
  EXPECT_TRUE(IsFile(path / "result"));
}

TEST(CheckOutputFolder, RefusesAFileAndCreatesNothing) {
  const TempFolder folder;
  CheckOutputFolder(folder.path() / "a" / "b");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  const Path file = folder.Write("taken", "");
  EXPECT_THAT(ErrorText([&] { CheckOutputFolder(file / "below"); }), HasSubstr("taken: is a file"));
  EXPECT_THROW(CheckOutputFolder(""), Error);
}

}  // namespace
}  // namespace opdiff
