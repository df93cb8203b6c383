#include "read/msprobe/dump.h"

#include "base/format.h"
#include "base/text.h"
#include "opdiff/error.h"
#include "read/msprobe/entry.h"
#include "support/seeded_property.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

constexpr std::string_view kDump = R"({"task": "statistics", "level": "mix", "data": {
 "Torch.add.0.forward": {
  "output": [{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2, 3], "Max": 1.5e3, "Min": -Infinity}],
  "input_kwargs": {"alpha": {"type": "int", "value": 12}}, "input_args": [null, [{"type": "slice", "value": [1]}]]},
 "Module.\u4e2d.Linear.forward.0": {"input_args": [], "parameters": {"weight": null}, "is_recompute": false},
 "Module.fc.Linear.parameters_grad.0": {"bias": [{"type": "torch.Tensor", "dtype": "torch.int8", "shape": []}]}
}})";

// One text for each operator, with all that was read of it.
std::vector<std::string> Outline(const Run& run) {
  std::vector<std::string> ops;
  for (const Operator& op : run.ops) {
    std::string& text = ops.emplace_back(op.name);
    for (const Value& value : op.values) {
      text += Format(
          " {}={}", run.NameOf(value).substr(op.name.size()),
          value.IsTensor() ? ShapeText(value.shape()) + value.statistics[kMax].ToString() : value.scalar.ToString());
    }
  }
  return ops;
}

// A run without operators if the reader refuses the file.
Run ReadText(const TempFolder& folder, std::string_view json) {
  try {
    WorkerPool pool(3);
    return ReadFrameworkDump(folder.Write("dump.json", json), {}, pool);
  } catch (const Error& error) {
    Run refused;
    refused.gaps.emplace_back(error.what());
    return refused;
  }
}

TEST(FrameworkDump, PutsInputsFirstWhateverTheOrderInTheFile) {
  const std::vector<std::string> expected = {
      "Torch.add.0.forward .input.0=None .input.1.0=[1] .input.alpha=12 .output.0=[2, 3]1500.0",
      "Module.中.Linear.forward.0 .parameters.weight=None", "Module.fc.Linear.parameters_grad.0 .bias=[]None"};
  EXPECT_EQ(Outline(ReadText(TempFolder(), kDump)), expected);
}

TEST(FrameworkDump, CutAtEveryLengthGivesAPrefixOfItsOperators) {
  const TempFolder folder;
  const std::vector<std::string> all = Outline(ReadText(folder, kDump));
  size_t kept = 0;
  for (size_t length = 0; length < kDump.size(); ++length) {
    const opdiff::Run run = ReadText(folder, kDump.substr(0, length));
    ASSERT_TRUE(run.ops.size() >= kept && run.ops.size() <= all.size()) << length;
    kept = run.ops.size();
    EXPECT_EQ(Outline(run), std::vector(all.begin(), all.begin() + std::ssize(run.ops))) << length;
    ASSERT_EQ(run.gaps.size(), 1) << length;
    EXPECT_TRUE(Contains(run.gaps[0], Format("truncated at byte {}", length))) << run.gaps[0];
  }
  EXPECT_EQ(kept, all.size());
}

TEST(FrameworkDump, DamageLeavesTheOperatorsBeforeIt) {
  const TempFolder folder;
  const std::string first = Outline(ReadText(folder, kDump)).at(0);
  ExpectAlways(500, [&] {
    constexpr std::string_view kBytes = "{}[]\":,-.0919e \\\xff";
    std::string json(kDump);
    for (int edits = Draw(1, 3); edits > 0; --edits) {
      json[Draw(kDump.find("\"Module"), json.size() - 1)] = kBytes[Draw<size_t>(0, kBytes.size() - 1)];
    }
    RC_ASSERT(Outline(ReadText(folder, json)).at(0) == first);
  });
}

TEST(FrameworkDump, ReadsParentsAndCallSitesAndCutsCycles) {
  const TempFolder folder;
  folder.Write("construct.json", R"({"megatron_micro_step_number": 2,
      "Torch.add.0.forward": ["Module.中.Linear.forward.0", 1], "Module.中.Linear.forward.0": null,
      "Module.fc.Linear.parameters_grad.0": "Module.fc.Linear.parameters_grad.0"})");
  folder.Write("stack.json", R"({"0": [["Torch.add.0.forward", "gone"], ["File a, b.py, line 7, in f, \n x + y"]]})");
  const opdiff::Run run = ReadText(folder, kDump);
  EXPECT_EQ(Format("{} {}", run.ops.at(0).parent, run.ops.at(2).parent), Format("1 {}", kNoIndex));
  const Frame& frame = run.call_sites.at(run.ops[0].call_site).at(0);
  EXPECT_EQ(Format("{}|{}|{}", frame.file, frame.line, frame.code), "a, b.py|7|x + y");
}

TEST(EntryName, GivesPathTypeAndCall) {
  const auto parts = [](std::string_view name) {
    const Operator op = ParseEntryName(name);
    return Format("{}|{}|{}|{}", op.path, op.type, op.call, "FBP"[static_cast<size_t>(op.phase)]);
  };
  EXPECT_EQ(parts("Torch.linalg.norm.12.backward"), "Torch|linalg.norm|12|B");
  EXPECT_EQ(parts("Cell.layers.0.forward.Dense.forward.3"), "layers.0.forward|Dense|3|F");
  EXPECT_EQ(parts("Module.Net.forward.0"), "|Net|0|F");
  EXPECT_EQ(parts("Module.fc.Linear.parameters_grad"), "fc|Linear|0|P");
  EXPECT_EQ(parts("x_grad.2.debug"), "|x_grad|2|B");
  EXPECT_EQ(parts("forward"), "|forward|0|F");
}

}  // namespace
}  // namespace opdiff
