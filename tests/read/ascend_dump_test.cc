#include <gmock/gmock.h>

#include <protozero/pbf_writer.hpp>

#include "read/ascend/folder.h"
#include "read/source.h"
#include "support/error_text.h"
#include "support/temp_folder.h"
#include "support/tensor_values.h"

namespace opdiff::ascend {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kUInt8 = 4;

// A uint8 tensor. Outputs number their fields from the data on one higher than inputs.
std::string Described(const std::string& data, protozero::pbf_tag_type data_field, bool with_data) {
  std::string bytes;
  protozero::pbf_writer tensor(bytes);
  tensor.add_int32(1, kUInt8);
  protozero::pbf_writer(tensor, 3).add_uint64(1, data.size());
  if (with_data) tensor.add_bytes(data_field, data);
  tensor.add_uint64(data_field + 1, data.size());
  return bytes;
}

std::string Framed(const std::string& header, const std::string& payloads) {
  return RawBytes<uint64_t>({header.size()}) + header + payloads;
}

// The input "abc" and the output "defg".
std::string Sample(DumpVariant variant) {
  if (variant == DumpVariant::kNano) {
    return Framed(RawBytes<uint32_t>({0x5A5A5A5A, 1, 4, 60, 1, kUInt8, 2, 0, 0, 0, 0, 0, 3, 0, 16, 0, 8, 3, 0}) +
                      RawBytes<uint32_t>({5, 72, 1, kUInt8, 2, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 16, 0, 8, 4, 0}),
                  "abcdefg");
  }
  const bool bare = variant == DumpVariant::kVersion1;
  std::string header;
  protozero::pbf_writer dump(header);
  dump.add_string(1, bare ? "1.0" : "2.0");
  dump.add_bytes(3, Described("defg", 5, bare));
  dump.add_bytes(4, Described("abc", 4, bare));
  return bare ? header : Framed(header, "abcdefg");
}

// What can be read of it; "!" stands for an error, which must name the file.
std::string Readable(const std::string& bytes) {
  const TempFolder folder;
  const Path path = folder.Write("dump", bytes);
  std::string text;
  const auto attempt = [&](const std::function<void()>& action) {
    const std::string error = ErrorText(action);
    if (error == "no error") return;
    EXPECT_THAT(error, HasSubstr(path.native()));
    text += '!';
  };
  attempt([&] {
    const Dump dump = ReadDump(path);
    for (const DumpTensor& tensor : dump.inputs) attempt([&] { text += StoredBytes(*tensor.Open()); });
    text += ' ';
    for (const DumpTensor& tensor : dump.outputs) attempt([&] { text += StoredBytes(*tensor.Open()); });
  });
  return text;
}

TEST(Dump, ACutSpoilsOnlyWhatLiesAfterIt) {
  for (const DumpVariant variant : {DumpVariant::kVersion2, DumpVariant::kNano}) {
    const std::string bytes = Sample(variant);
    EXPECT_EQ(Readable(bytes + "tail"), "abc defg");
    for (size_t lost = 1; lost <= bytes.size(); ++lost) {
      EXPECT_EQ(Readable(bytes.substr(0, bytes.size() - lost)), lost <= 4 ? "abc !" : lost <= 7 ? "! !" : "!") << lost;
    }
  }
}

TEST(Dump, Version1HasItsPayloadsInside) {
  const std::string bytes = Sample(DumpVariant::kVersion1);
  EXPECT_EQ(Readable(bytes), "abc defg");
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT(Readable(bytes.substr(0, size)), testing::AnyOf("!", " !", " defg", "! defg")) << size;
  }
}

TEST(Dump, AnyChangedByteGivesTensorsOrAnError) {
  for (const DumpVariant variant : {DumpVariant::kVersion2, DumpVariant::kVersion1, DumpVariant::kNano}) {
    const std::string bytes = Sample(variant);
    for (size_t at = 0; at < bytes.size(); ++at) {
      for (const char byte : {'\0', '\x7f', '\xff'}) {
        EXPECT_LE(Readable(std::string(bytes).replace(at, 1, 1, byte)).size(), bytes.size());
      }
    }
  }
}

TEST(DumpName, TheTimestampIsFoundInEveryForm) {
  for (const char* name : {"Add.a.1.1700000000000007", "Add.a.1.2.1700000000000007",
                           "Add.a.1.2.1700000000000007.0.3.4.5", "Add.a.1.2.1700000000000007.bin",
                           "a.0.1700000000000007.npy", "a.0.1700000000000007.pb", "a.0.1700000000000007.quant"}) {
    const DumpName parsed = ParseDumpName(name).value_or(DumpName{});
    EXPECT_EQ(parsed.name, "a") << name;
    EXPECT_EQ(parsed.timestamp, 1700000000000007U) << name;
  }
  for (const char* name : {"a.npy", "Add.a.x.1", "a.b.1.npy", "Add.a.1.2.1700000000000007.input.0.npy",
                           "Add.a.1.2.1700000000000007.space.0.bin", "..1.2", ""}) {
    EXPECT_FALSE(ParseDumpName(name)) << name;
  }
}

TEST(DumpName, AnyClockAndAnyCountOfNumbers) {
  for (const uint64_t time : {uint64_t{9}, uint64_t{86400123456}, uint64_t{1700000000000007}}) {
    for (const std::string before : {"31.", "31.20.", "500.31.20."}) {
      for (const std::string after : {"", ".4.3.6.0", ".FFTSPLUS.3.6.0"}) {
        const std::string name = "Add.a." + before + std::to_string(time) + after;
        const DumpName parsed = ParseDumpName(name).value_or(DumpName{});
        EXPECT_EQ(parsed.timestamp, time) << name;
        EXPECT_EQ(parsed.task, 31) << name;
        EXPECT_EQ(parsed.stream.value_or(0), before == "31." ? 0 : 20) << name;
        EXPECT_EQ(parsed.sliced, !after.empty()) << name;
        EXPECT_EQ(parsed.thread, after.empty() ? 0 : 6) << name;
      }
    }
  }
}

std::vector<std::string> Keys(const TempFolder& folder, SliceKeys keys) {
  std::vector<std::string> found;
  for (const DumpEntry& entry : IndexDumpFolder(folder.path(), keys).entries) {
    found.push_back(entry.key + "*" + std::to_string(entry.files.size()));
  }
  return found;
}

TEST(DumpFolder, SlicesShareAKeyByEachRule) {
  const TempFolder folder;
  for (const char* name : {"a_lxslice0", "a_lxslice1", "b_lxslice0_c", "m_sgt_graph_2_d", "m_sgt_graph_2_e_lxslice0"}) {
    folder.Write(std::string("Add.") + name + ".1.2.1700000000000000.4.0.0.0", "");
  }
  EXPECT_THAT(Keys(folder, SliceKeys::kForGraph), ElementsAre("a*2", "b_c*1", "d*1", "m_sgt_graph_2_e*1"));
  EXPECT_THAT(Keys(folder, SliceKeys::kWithoutGraph), ElementsAre("a*2", "d*1", "e*1"));
  EXPECT_THAT(IndexDumpFolder(folder.path(), SliceKeys::kWithoutGraph).losses, ElementsAre(HasSubstr("b_lxslice0_c")));
  EXPECT_THAT(Keys(folder, SliceKeys::kOneByOne),
              testing::AllOf(testing::SizeIs(5), testing::Contains("a_lxslice1*1")));
}

TEST(DumpFolder, HoldsOneKind) {
  const TempFolder folder;
  EXPECT_FALSE(RecogniseDumpFolder(folder.path()));
  folder.Write("a.0.1700000000000000.npy", "");
  EXPECT_EQ(RecogniseDumpFolder(folder.path()), DumpKind::kNumpy);
  folder.Write("a.0.1700000000000000.pb", "");
  EXPECT_THAT(ErrorText([&] { Keys(folder, SliceKeys::kForGraph); }), HasSubstr("both .npy files and .pb files"));
}

TEST(DeviceDumpReader, ReadsOneSideWithItsOwnGraph) {
  const TempFolder folder;
  folder.Write("dumps/Exp.first.1.2.1700000000000001", Sample(DumpVariant::kVersion2));
  folder.Write("dumps/Abs.second.2.2.1700000000000002", Sample(DumpVariant::kVersion2));
  const Path graph = folder.Write("graph.json", R"({"name": "net", "graph": [{"name": "net", "op": [
      {"name": "x", "type": "Data"}, {"name": "first", "type": "Exp", "input": ["x:0"]},
      {"name": "second", "type": "Abs", "input": ["first:0"],
       "attr": [{"key": "_datadump_original_op_names", "value": {"list": {"s": ["neg", "abs"]}}}]}]}]})");
  const Source source = FindRuns(folder.path() / "dumps");
  WorkerPool pool(1);
  const opdiff::Run bare = source.reader->Read(source.runs[0], {}, pool, nullptr);
  ASSERT_EQ(bare.ops.size(), 2U);
  EXPECT_EQ(bare.ops[1].values[0].producer, kNoIndex);

  const opdiff::Run run = source.reader->Read(source.runs[0], {.graph = graph}, pool, nullptr);
  ASSERT_EQ(run.ops.size(), 2U);
  const Value* output = run.ops[0].Find(Role::kOutput, "0");
  EXPECT_EQ(run.ops[1].values[0].producer, output->id);
  EXPECT_EQ(StoredBytes(*run.open(*output)), "defg");
  EXPECT_THAT(run.originals[1], ElementsAre("neg", "abs"));
  EXPECT_THAT(run.gaps, ElementsAre());
}

}  // namespace
}  // namespace opdiff::ascend
