#include "run/run.h"

#include <gtest/gtest.h>

#include <cmath>

namespace opdiff {
namespace {

TEST(Scalar, PrintsAsPython) {
  EXPECT_EQ(Scalar().ToString(), "None");
  EXPECT_EQ(Scalar::Bool(true).ToString(), "True");
  EXPECT_EQ(Scalar::Integer(1).ToString(), "1");
  EXPECT_EQ(Scalar::Float(1).ToString(), "1.0");
  std::string reprs;
  for (const char* text : {"a\\\n\x01", "it's", "'\""}) AppendPythonString(reprs, text);
  EXPECT_EQ(reprs, R"('a\\\n\x01'"it's"'\'"')");
}

TEST(Scalar, NumbersAreEqualByValue) {
  EXPECT_TRUE(Scalar::Integer(0) == Scalar::Float(-0.0));
  EXPECT_TRUE(Scalar::Float(std::nan("")) == Scalar::Float(std::nan("")));
  EXPECT_FALSE(Scalar::Integer(int64_t{1} << 60) == Scalar::Integer((int64_t{1} << 60) + 1));
  EXPECT_FALSE(Scalar::Integer(1) == Scalar::Text("1"));
  EXPECT_FALSE(Scalar::Integer(0) == Scalar());
}

TEST(RunModel, NumbersAndNamesItsValues) {
  opdiff::Run run;
  Value values[] = {{.slot = "dim", .role = Role::kInput}, {.slot = "0", .role = Role::kOutput}};
  run.Add({.name = "Torch.sum.0.forward"}, values);
  run.Add({.name = "x.0.debug", .kind = OpKind::kSaved}, values);
  EXPECT_EQ(run.value_count(), 4);
  EXPECT_EQ(run.NameOf(run.ops[0].values[0]), "Torch.sum.0.forward.input.dim");
  EXPECT_EQ(run.NameOf(run.ops[1].values[1]), "x.0.debug.0");
  EXPECT_EQ(run.ops[1].Find(Role::kOutput, "0")->id, 3);
  EXPECT_EQ(run.ops[1].Find(Role::kInput, "0"), nullptr);
}

TEST(RunModel, HoldsEachSignatureOnce) {
  opdiff::Run run;
  const Signature* first = run.Intern(ValueKind::kTensor, "Tensor", "BFloat16", {2, 3});
  EXPECT_NE(run.Intern(ValueKind::kTensor, "Tensor", "BFloat16", {3, 2}), first);
  EXPECT_EQ(run.Intern(ValueKind::kTensor, "Tensor", "BFloat16", {2, 3}), first);
  EXPECT_EQ(first->dtype, DType::kBFloat16);
  EXPECT_EQ(first->elements, 6);
}

}  // namespace
}  // namespace opdiff
