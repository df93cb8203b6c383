#include "base/process.h"

#include <gmock/gmock.h>

#include <csignal>

#include "base/python.h"
#include "base/temporaries.h"
#include "support/error_text.h"

namespace opdiff {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kScript = R"(
import os, opdiff_helper
def reverse(*texts):
    print("noise on the standard output")
    return texts[::-1]
def refuse(): raise opdiff_helper.Refusal("x.h5: is empty; dump it again")
def divide(): return 1 / 0
def need(): import no_such_package
def die():
    print("last words", flush=True)
    if os.fork() == 0: __import__("time").sleep(600)
    os._exit(3)
def chatter():
    for _ in range(1000): print("x" * 100_000)
    return [str(os.fstat(1).st_size)]
def own_id(): return [str(os.getpid())]
opdiff_helper.serve(reverse, refuse, divide, need, die, chatter, own_id)
)";

TEST(PythonHelper, CarriesAnyBytesBothWays) {
  PythonHelper helper(kScript, "testing", "pytest");
  const std::string odd("\0\n\xff\xe4\xb8\xad", 6);
  const std::string large(1 << 20, 'x');
  EXPECT_THAT(helper.Call({"reverse", "", odd, large}), ElementsAre(large, odd, ""));
}

TEST(PythonHelper, GoesOnAfterAnException) {
  PythonHelper helper(kScript, "testing", "some-package");
  EXPECT_EQ(ErrorText([&] { helper.Call({"refuse"}); }), "x.h5: is empty; dump it again");
  EXPECT_THAT(ErrorText([&] { helper.Call({"divide"}); }), HasSubstr("ZeroDivisionError"));
  EXPECT_THAT(ErrorText([&] { helper.Call({"need"}); }),
              AllOf(HasSubstr("no_such_package"), HasSubstr("pip install some-package")));
  EXPECT_THAT(helper.Call({"reverse", "a"}), ElementsAre("a"));
}

TEST(PythonHelper, SaysWhatToInstallIfItCannotStart) {
  PythonHelper helper("import no_such_package", "testing", "some-package");
  EXPECT_THAT(ErrorText([&] { helper.Call({"any"}); }), HasSubstr("pip install some-package"));
}

TEST(PythonHelper, ReportsItsDeath) {
  PythonHelper helper(kScript, "testing", "pytest");
  EXPECT_THAT(ErrorText([&] { helper.Call({"die"}); }), AllOf(HasSubstr("status 3"), HasSubstr("last words")));
  EXPECT_THAT(ErrorText([&] { helper.Call({"reverse"}); }), HasSubstr("status 3"));
}

TEST(PythonHelper, KeepsOnlyTheEndOfWhatItPrints) {
  PythonHelper helper(kScript, "testing", "pytest");
  EXPECT_THAT(helper.Call({"chatter"}), ElementsAre("0"));
  const std::string message = ErrorText([&] { helper.Call({"die"}); });
  EXPECT_THAT(message, HasSubstr("xxx | last words"));
  EXPECT_LT(message.size(), 5000U);
}

TEST(Process, MayPrintMoreThanAPipeHoldsWhileWeSendAndWait) {
  Process process({FindProgram("sh"), "-c", "seq 100000; head -c 4000000 <&3 | wc -c; seq 100000; echo end"});
  EXPECT_TRUE(process.Send(std::string(4000000, 'x')));
  EXPECT_EQ(process.Wait(), "");
  EXPECT_EQ(process.LastWords(2), "100000 | end");
}

TEST(PythonHelper, EndsWithItsOwner) {
  const int id = std::stoi(PythonHelper(kScript, "testing", "pytest").Call({"own_id"})[0]);
  EXPECT_NE(kill(id, 0), 0);
}

TEST(Process, PassesWordsWithoutAShellAndRunsInTheGivenFolder) {
  const ScratchFolder folder;
  Process process({FindProgram("touch"), "a; b $HOME"}, folder.path());
  EXPECT_EQ(process.Wait(), "");
  EXPECT_THAT(ListFolder(folder.path()), ElementsAre(folder.path() / "a; b $HOME"));
}

TEST(ScratchFolder, IsRemovedWithWhatItHolds) {
  Path path;
  {
    const ScratchFolder folder;
    path = folder.path();
    ASSERT_TRUE(std::filesystem::create_directories(path / "a" / "b"));
  }
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace opdiff
