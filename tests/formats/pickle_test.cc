#include "formats/tensors/pickle.h"

#include <gmock/gmock.h>

#include "formats/tensor_inputs.h"
#include "support/seeded_property.h"
#include "support/temp_folder.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::HasSubstr;

// The opcodes used here: ( mark, ) empty tuple, ] list, } dict, t tuple, a append, e appends, s set item, u set items,
// K byte, N None, c global, R call, Q persistent id, q remember, h recall, 0 pop.
std::string Text(std::string_view text) { return "X" + LittleEndian(text.size(), 4) + std::string(text); }

std::string Repeated(std::string_view piece, size_t count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

// The first four arguments of a tensor: two int16 that start at element `offset` of storage `key`.
std::string View(std::string_view key = "0", char offset = 0, const std::string& part = "") {
  return "(" + Text("storage") + "ctorch\nShortStorage\n" + Text(key) + Text("npu:0") + "K\2" + part + "tQK" + offset +
         "(K\2t(K\1t";
}

std::string TensorCall(const std::string& view = View()) { return "ctorch._utils\n_rebuild_tensor\n(" + view + "tR"; }

std::string Pt(const std::string& opcodes, ZipContent members = {}, const ZipOptions& options = {}) {
  members.emplace_back("top/data/0", RawBytes<int16_t>({1, 2}));
  members.emplace_back("top/data.pkl", "\x80\2" + opcodes + ".");
  return ZipBytes(members, options);
}

TEST(Pickle, ReadsNumbersOfEveryWidth) {
  const std::string opcodes = "(K\xffM\xff\xffJ\xfe\xff\xff\xff\x8a\2\1\xff\x8b" + LittleEndian(0, 4) +
                              "I-7\nL8L\ntG\x3f\xf8" + LittleEndian(0, 6) + "\x8a\x09" + Repeated("\1", 9) +
                              "\x87.rest";
  const Pickle pickle(WholeOf(std::make_shared<MemorySource>("input", opcodes)));
  EXPECT_EQ(AsIntegers(pickle.root()[0]), Shape({255, 65535, -2, -255, 0, -7, 8}));
  EXPECT_EQ(pickle.root()[1].real, 1.5);
  EXPECT_EQ(pickle.root()[2].kind, PickleKind::kBigInteger);
  EXPECT_EQ(pickle.Rest().size_bytes, 4U);
}

TEST(Pickle, RunsNothing) {
  const TempFolder folder;
  const std::string call = "cos\nmkdir\n(" + Text((folder.path() / "made").native()) + "tR";
  EXPECT_EQ(Listing(Pt("(" + call + TensorCall() + "t")), "1 int16[2] 1 2\n0: an object of class os.mkdir\n");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Pickle, SaysWhereItIsMalformed) {
  const std::pair<std::string, std::string> cases[] = {{"", "takes a value that is not there at byte 2"},
                                                       {"N(\x85", "takes a value that is not there at byte 4"},
                                                       {"t", "lacks a mark"},
                                                       {"h\7", "has not stored"},
                                                       {"Nr\xff\xff\xff\x7f", "out of turn"},
                                                       {"}(Nu", "a key without a value"},
                                                       {")Na", "cannot hold them"},
                                                       {"NNR", "without arguments"},
                                                       {"\x8e" + LittleEndian(UINT64_MAX, 8), "truncated"},
                                                       {"c" + std::string(600, 'x'), "a line without an end"},
                                                       {"\x97", "opcode 0x97 at byte 2"}};
  for (const auto& [opcodes, message] : cases) EXPECT_THAT(Listing("\x80\2" + opcodes + "."), HasSubstr(message));
}

TEST(Pickle, NamesKeysOfEveryKind) {
  const std::string dict = TensorCall() +
                           "q\1"
                           "0}(U\3oldh\1\x88h\1Nh\1)h\1" +
                           Text(std::string(9000, 'k')) + "h\1u";
  std::vector<std::string> keys;
  for (const NamedTensor& named : ReadBytes(Pt(dict)).tensors) keys.push_back(named.key);
  EXPECT_THAT(keys, testing::ElementsAre("old", "True", "None", "#3", "#4"));
}

TEST(Pickle, ReadsPython2OrderedDictsAndRareOpcodes) {
  const std::string pairs = "ccollections\nOrderedDict\n(]](U\1w" + TensorCall() + "eatR";
  EXPECT_EQ(Listing(Pt("(NN1(0" + pairs)), "w int16[2] 1 2\n");
  EXPECT_THAT(Listing(Pt("cmine\nModel\n)}\x92")), HasSubstr("only an object of class mine.Model"));
}

TEST(Pickle, DeepNestingIsSkippedWithoutRecursion) {
  EXPECT_EQ(ReadBytes(Pt(TensorCall() + Repeated("\x85", 100))).tensors.size(), 1U);
  const TensorFile file = ReadBytes(Pt(TensorCall() + TensorCall() + Repeated("\x85", 200000) + "\x86"));
  EXPECT_EQ(file.tensors.size(), 1U);
  EXPECT_EQ(file.skipped.at(0).reason, "containers nested over 100 deep");
}

TEST(Pickle, AContainerMayHoldItself) {
  EXPECT_EQ(Listing(Pt("]q\1(h\1" + TensorCall() + "h\1e")), "1 int16[2] 1 2\n");
}

TEST(Pickle, ExponentialSharingEnds) {
  const std::string doublings = Repeated("q\1h\1\x86", 80);
  EXPECT_THAT(Listing(Pt(TensorCall() + doublings)), HasSubstr("repeat each other too often"));
  EXPECT_EQ(Listing(Pt(TensorCall() + "N" + doublings + "\x86")), "0 int16[2] 1 2\n");
  EXPECT_EQ(ReadBytes(Pt(TensorCall() +
                         "q\1"
                         "0(" +
                         Repeated("h\1", 70000) + "t"))
                .tensors.size(),
            70000U);
}

TEST(Pickle, ReadsALongArraySentAsText) {
  const std::string data = NoiseBytes(50000);
  std::string utf8;
  for (const char c : data) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= 0x80) utf8 += static_cast<char>(0xc0 | byte >> 6);
    utf8 += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
  }
  const std::string array = "cnumpy.core.multiarray\n_reconstruct\n)R(K\1(M\x50\xc3tcnumpy\ndtype\n(" + Text("u1") +
                            "tR\x89"
                            "c_codecs\nencode\n(" +
                            Text(utf8) + "tRtb";
  EXPECT_TRUE(StoredBytes(*ReadBytes(Pt(array)).tensors.at(0).tensor) == data);
}

TEST(TorchZip, ReadsRezippedAndBigEndianFiles) {
  EXPECT_EQ(Listing(Pt(TensorCall(), {}, {.deflated = true, .zip64 = true})), " int16[2] 1 2\n");
  EXPECT_EQ(Listing(Pt(TensorCall(), {{"top/byteorder", "big"}})), " int16[2] 256 512\n");
}

TEST(TorchZip, IgnoresTheTilingOfAnNpuTensor) {
  EXPECT_EQ(Listing(Pt("ctorch_npu.utils.storage\n_rebuild_npu_tensor\n(" + View() + "\x89}K\x1dtR")),
            " int16[2] 1 2\n");
}

TEST(TorchZip, ReadsAStorageThatIsAPartOfAnother) {
  const std::string view = View("1", 0, "(" + Text("2") + "K\1K\2t");
  EXPECT_EQ(Listing(Pt(TensorCall(view), {{"top/data/1", RawBytes<int16_t>({7, 8, 9})}})), " int16[2] 8 9\n");
}

TEST(TorchZip, SaysWhyItRefuses) {
  EXPECT_THAT(Listing(Pt(TensorCall(View("1")))), HasSubstr("data/1 of a tensor is missing"));
  EXPECT_THAT(Listing(Pt(TensorCall(View("0", 1)))), HasSubstr("needs 4 bytes, but has 2"));
  EXPECT_THAT(Listing(Pt(TensorCall(), {{"top/constants.pkl", ""}})), HasSubstr("TorchScript"));
  EXPECT_THAT(Listing(Pt(TensorCall(), {{"top/byteorder", "middle"}})), HasSubstr("no byte order"));
  EXPECT_THAT(Listing(Pt(Repeated("N", 1000000), {}, {.deflated = true})), HasSubstr("too many for a pickle"));
  EXPECT_THAT(Listing(Pt("K\1")), HasSubstr("holds no readable tensor;"));
}

}  // namespace
}  // namespace opdiff
