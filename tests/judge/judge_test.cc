#include "judge/judge.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>

#include "base/format.h"
#include "match/by_name.h"
#include "run/operators.h"
#include "support/seeded_property.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

using Floats = std::vector<float>;
constexpr int64_t kRows = 16;
constexpr int64_t kColumns = 64;

float ToBFloat16(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  return std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

// A call without a formula. It mixes two earlier tensors, of which 0 is the net's input and n the result of call n - 1.
struct Call {
  size_t first = 0;
  size_t second = 0;
  float factor = 1;  // These two are the target's faults.
  bool loses_row = false;
  bool recorded = true;
  bool narrow = false;  // It runs in bfloat16 even where the net does not.
};

struct Net {
  std::vector<Call> calls;
  bool narrow = true;
};

Run Execute(const Net& net, bool is_target) {
  std::mt19937 generator(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): both sides need the same input.
  Floats input(kRows * kColumns);
  for (float& number : input) number = ToBFloat16(std::normal_distribution<float>()(generator));
  std::vector<Floats> tensors = {input};
  std::vector<bool> narrow = {is_target && net.narrow};
  Run run;
  run.detail = Detail::kElements;
  std::vector<TensorPtr> by_id;
  for (const Call& call : net.calls) {
    narrow.push_back(is_target && (net.narrow || call.narrow));
    Floats output(input.size());
    for (size_t i = 0; i < output.size(); ++i) {
      const size_t shifted = (i + tensors.size() * (kColumns + 1)) % output.size();
      output[i] =
          (0.8F * tensors[call.first][i] + 0.6F * tensors[call.second][shifted]) * (is_target ? call.factor : 1);
      if (is_target && call.loses_row && i < kColumns) output[i] = 0;
      if (narrow.back()) output[i] = ToBFloat16(output[i]);
    }
    tensors.push_back(std::move(output));
    if (!call.recorded) continue;
    std::vector<Value> values;
    for (const size_t tensor : {call.first, call.second, tensors.size() - 1}) {
      values.push_back({.signature = run.Intern(ValueKind::kTensor, "tensor", narrow[tensor] ? "bfloat16" : "float32",
                                                {kRows, kColumns}),
                        .slot = values.size() == 1 ? "1" : "0",
                        .file = "memory",
                        .role = values.size() == 2 ? Role::kOutput : Role::kInput});
      const std::string bytes(reinterpret_cast<const char*>(tensors[tensor].data()), input.size() * sizeof(float));
      by_id.push_back(
          MakeStridedTensor(std::make_shared<MemorySource>("memory", bytes), {DType::kFloat32, {kRows, kColumns}}));
    }
    run.Add(ParseEntryName(run.Keep(Format("Torch.mix.{}.forward", tensors.size() - 2))), values);
  }
  run.open = [by_id](const Value& value) { return by_id[value.id]; };
  return run;
}

struct Answer {
  std::vector<std::string> blamed;
  bool passes = false;
  double last_error = 0;
};

Answer Judged(const Net& net) {
  WorkerPool pool(1);
  MeasuredRuns runs{.target = Execute(net, true), .golden = Execute(net, false)};
  runs.pairing = PairByName(runs.target, runs.golden);
  runs.measurements = MeasurePairs(runs.target, runs.golden, runs.pairing, {.rows = true}, pool, nullptr);
  const Settings settings;
  const Selection selection(settings, runs);
  History history;
  const Evidence evidence = GatherEvidence(runs, settings, selection, nullptr, pool);
  const Judgement judgement = JudgeRuns(runs, evidence, selection, history);
  Answer answer{.passes = judgement.faults.empty() && !judgement.unverified,
                .last_error = DifferenceOf(runs.pairing, runs.measurements, runs.pairing.values.size() - 1).error};
  for (const Fault& fault : judgement.faults) answer.blamed.emplace_back(runs.target.ops[fault.op].name);
  return answer;
}

// Each call takes the result of the one before, so that all reach the last.
Net AnyNet(size_t most_calls = 24) {
  Net net{.narrow = Draw(0, 1) == 1};
  for (size_t n = 0, count = Draw<size_t>(3, most_calls); n < count; ++n) net.calls.push_back({n, Draw<size_t>(0, n)});
  return net;
}

size_t AnyCall(const Net& net) { return Draw<size_t>(0, net.calls.size() - 1); }

// From a hundredth of a percent to a hundred percent.
float AnyFactor() { return 1 + std::pow(10.0F, static_cast<float>(Draw(-40, 0)) / 10); }

TEST(Judge, BlamesWhereAnErrorStartsOnEachBranch) {
  const Net net{{{0, 0, 1.2F}, {1, 0}, {0, 0}, {3, 3, 1, true}, {2, 4}}};
  EXPECT_THAT(Judged(net).blamed, testing::ElementsAre("Torch.mix.0.forward", "Torch.mix.3.forward"));
}

TEST(Judge, PassesEveryHealthyNet) {
  ExpectAlways(100, [] { RC_ASSERT(Judged(AnyNet(100)).passes); });
}

TEST(Judge, AnOperatorThatFeedsNothingChangesNoFinding) {
  ExpectAlways(200, [] {
    Net net = AnyNet();
    const size_t idle = Draw<size_t>(0, net.calls.size() - 2);
    for (Call& later : std::span(net.calls).subspan(idle + 1)) {
      for (size_t* operand : {&later.first, &later.second}) *operand -= *operand == idle + 1 ? 1 : 0;
    }
    net.calls[idle].narrow = true;
    net.calls[Draw(idle + 1, net.calls.size() - 1)].factor = AnyFactor();
    const std::vector<std::string> with = Judged(net).blamed;
    net.calls[idle].recorded = false;
    RC_ASSERT(Judged(net).blamed == with);
  });
}

TEST(Judge, MissesNoLargerFaultWhereItFindsASmallerOne) {
  ExpectAlways(200, [] {
    Net net = AnyNet();
    float& factor = net.calls[AnyCall(net)].factor = AnyFactor();
    const bool found = !Judged(net).passes;
    factor += (factor - 1) * static_cast<float>(Draw(1, 40)) / 10;
    RC_ASSERT(!found || !Judged(net).passes);
  });
}

TEST(Judge, FindsNoLessWhereMoreIsRecorded) {
  ExpectAlways(200, [] {
    Net net = AnyNet();
    net.calls[AnyCall(net)].factor = AnyFactor();
    const bool found_in_all = !Judged(net).passes;
    for (Call& call : std::span(net.calls).first(net.calls.size() - 1)) call.recorded = Draw(0, 2) > 0;
    RC_ASSERT(found_in_all || Judged(net).passes);
  });
}

TEST(Judge, PassesNoOutputThatIsFarOff) {
  ExpectAlways(200, [] {
    Net net = AnyNet(200);
    const auto step = static_cast<float>(Draw(1, 30)) / 1000;
    for (Call& call : net.calls) {
      call.factor = 1 + step * static_cast<float>(Draw(0, 2));
      call.recorded = &call == &net.calls.back() || Draw(0, 3) > 0;
    }
    const Answer answer = Judged(net);
    RC_ASSERT(!answer.passes || answer.last_error < 0.3);
  });
}

}  // namespace
}  // namespace opdiff
