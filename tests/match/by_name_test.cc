#include "match/by_name.h"

#include <gtest/gtest.h>

namespace opdiff {
namespace {

// "a0" is the forward call 0 of a, and "A0" its backward call. Each has an input in each of `slots`.
Run MakeRun(std::initializer_list<std::string_view> names, std::initializer_list<std::string_view> slots = {}) {
  Run run;
  std::vector<Value> values;
  for (const std::string_view slot : slots) values.push_back({.slot = slot});
  for (const std::string_view name : names) {
    run.Add({.name = name, .stem = name.substr(0, 1), .phase = name[0] < 'a' ? Phase::kBackward : Phase::kForward},
            values);
  }
  return run;
}

std::string Pairs(const Run& target, const Run& golden) {
  std::string text;
  for (const OpPair& op : PairByName(target, golden).ops) {
    text.append(op.target != nullptr ? op.target->name : "-") += '=';
    text.append(op.golden != nullptr ? op.golden->name : "-") += ' ';
  }
  return text;
}

TEST(PairByName, KeepsTheTargetsOrderAndEndsWithWhatOnlyTheGoldenHas) {
  EXPECT_EQ(Pairs(MakeRun({"a0", "x0", "c0", "b0"}), MakeRun({"a0", "y0", "b0", "c0", "a1"})),
            "a0=a0 x0=- c0=c0 b0=b0 -=y0 -=a1 ");
}

TEST(PairByName, OnlyBackwardCallsIgnoreTheirNumbers) {
  EXPECT_EQ(Pairs(MakeRun({"a2", "A2", "A3", "A4"}), MakeRun({"a1", "A1", "A0"})), "a2=- A2=A1 A3=A0 A4=- -=a1 ");
}

TEST(PairByName, UsesEachGoldenOperatorOnce) {
  EXPECT_EQ(Pairs(MakeRun({"x0", "a0", "a0"}), MakeRun({"a0"})), "x0=- a0=a0 a0=- ");
}

TEST(PairByName, PairsValuesBySlot) {
  const opdiff::Run target = MakeRun({"a0"}, {"0", "dim", "out"});
  const opdiff::Run golden = MakeRun({"a0"}, {"0", "keepdim", "dim"});
  std::string text;
  for (const ValuePair& pair : PairByName(target, golden).values) {
    text.append(pair.Either().slot) += pair.Paired() ? ' ' : '?';
  }
  EXPECT_EQ(text, "0 dim out?keepdim?");
}

}  // namespace
}  // namespace opdiff
