#include "read/msprobe/dump.h"

#include <gmock/gmock.h>

#include "base/format.h"
#include "formats/text/json_members.h"

namespace opdiff {
namespace {

// About 5 MB. `seam` stands before each record, and `inner` between two members of one.
std::string Records(std::string_view seam, std::string_view inner = " ") {
  std::string text;
  for (int i = 0; i < 1000; ++i) {
    text += Format(R"({}{}"Torch.add.{}.forward": {{"input_kwargs": {{"pad": "{}"}},{}"output": [)", i == 0 ? "" : ",",
                   seam, i, std::string(5000, 'x'), inner);
    text += Format(R"({{"class_type": "P2POp", "op": "isend", "peer": {0}, "tensor": {{"type": "torch.Tensor", )"
                   R"("dtype": "torch.int8", "shape": [{1}], "Max": {0}{2}}}}}]}})",
                   i, i % 7, i == 999 ? R"(, "md5": "0a", "data_name": "last.pt")" : "");
  }
  return text;
}

std::string Dump(const std::string& records, std::string_view after = "") {
  return Format(R"({{"task": "tensor", "data": {{{}}}{}}})", records, after);
}

std::vector<std::string> Outline(std::string text) {
  WorkerPool pool(3);
  const DumpJson json = ReadDumpJson(MemorySource("dump.json", std::move(text)), pool, nullptr);
  std::vector<std::string> lines = {
      Format("{} {} {} {}", json.task, json.saw_checksum, json.saw_file, json.fault ? json.fault->what : "whole")};
  for (const Operator& op : json.run.ops) {
    const Value& output = op.values.back();
    const bool shared = output.signature == json.run.ops[output.op % 7].values.back().signature;
    lines.push_back(Format("{} #{} {} {} peer {} {}", json.run.NameOf(output), output.id, ShapeText(output.shape()),
                           output.statistics[kMax].ToString(), json.run.transfers.at(output.id).peer.ToString(),
                           shared ? "shared" : "apart"));
  }
  return lines;
}

size_t Pieces(std::string text) { return CutJson(MemorySource("dump.json", std::move(text)), "data").size(); }

TEST(DumpJson, PiecesGiveTheRunOfOneParse) {
  ASSERT_EQ(Pieces(Dump(Records(" "))), 0);
  const std::vector<std::string> expected = Outline(Dump(Records(" ")));
  ASSERT_EQ(expected.size(), 1001);
  EXPECT_EQ(expected.front(), "tensor true true whole");
  EXPECT_EQ(expected.back(), "Torch.add.999.forward.output.0 #1999 [5] 999 peer 999 shared");
  for (const std::string_view seam : {"\n  ", "\r\n  ", "\n\t\t"}) {
    EXPECT_EQ(Pieces(Dump(Records(seam))), 3);
    EXPECT_EQ(Outline(Dump(Records(seam))), expected);
  }
}

TEST(DumpJson, WronglyGuessedCutsChangeNothing) {
  const std::vector<std::string> expected = Outline(Dump(Records(" ")));
  const std::string cut_inside_records = Dump(Records("\n", "\n"));
  const std::string cut_after_data = Dump(Records("\n  "), Format(R"(, "other": {{{}}})", Records("\n  ")));
  for (const std::string& text : {cut_inside_records, cut_after_data}) {
    EXPECT_GT(Pieces(text), 2);
    EXPECT_EQ(Outline(text), expected);
  }
}

TEST(DumpJson, AFaultInAnyPieceIsPlacedInTheWholeFile) {
  const std::string whole = Dump(Records("\n  "));
  for (const size_t record : {100, 600, 990}) {
    const size_t at = whole.find(Format("\"Torch.add.{}.", record));
    const std::vector<std::string> lines = Outline(std::string(whole).replace(at, 1, "?"));
    EXPECT_EQ(lines.size(), record + 1);
    EXPECT_THAT(lines[0], testing::HasSubstr(Format("line {} (byte {})", record + 2, at)));
    for (const std::string& zeros : {std::string(), std::string(whole.size() - at, '\0')}) {
      const std::vector<std::string> cut = Outline(whole.substr(0, at) + zeros);
      EXPECT_EQ(cut.size(), record + 1);
      EXPECT_THAT(cut[0], testing::EndsWith(Format("truncated at byte {}", at)));
    }
  }
}

TEST(DumpJson, ZerosMayPadTheEndButHideNoRecords) {
  const std::string padded = Dump(Records("\n  ")) + std::string(100, '\0');
  EXPECT_EQ(Outline(padded)[0], "tensor true true whole");
  const std::vector<std::string> lines = Outline(padded + Records("\n  ") + "}}");
  EXPECT_EQ(lines.size(), 1001);
  EXPECT_THAT(lines[0], testing::HasSubstr(Format("(byte {})", padded.size())));
}

}  // namespace
}  // namespace opdiff
