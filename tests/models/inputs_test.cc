#include "models/inputs.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "base/text.h"
#include "formats/tensors/npy.h"
#include "models/inputs/convert.h"
#include "support/error_text.h"
#include "support/temp_folder.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Lt;

InputSpec Input(std::string name, DType dtype, const std::vector<std::string>& axes, int64_t table_rows = 0) {
  InputSpec spec{.name = std::move(name), .dtype = dtype, .table_rows = table_rows};
  for (const std::string& axis : axes) {
    const auto size = ParseCount(axis);
    spec.axes.push_back({size.value_or(-1), size ? "" : axis});
  }
  return spec;
}

ModelInputs Encoder() {
  return {
      "m.onnx",
      {Input("input_ids", DType::kInt64, {"batch", "n"}, 50), Input("attention_mask", DType::kInt64, {"batch", "n"}),
       Input("token_type_ids", DType::kInt64, {"batch", "n"}, 2)}};
}

ModelInputs Decoder() {
  return {"m.onnx",
          {Input("input_ids", DType::kInt64, {"b", "n"}), Input("attention_mask", DType::kInt64, {"b", "total"}),
           Input("position_ids", DType::kInt64, {"b", "n"}),
           Input("past_key_values.0.key", DType::kFloat32, {"b", "2", "p", "4"}),
           Input("use_cache_branch", DType::kBool, {"1"})}};
}

ModelInputs One(DType dtype, const std::vector<std::string>& axes) { return {"m.onnx", {Input("x", dtype, axes)}}; }

std::vector<Feed> Feeds(const ModelInputs& model, const ModelOptions& options = {}) {
  return MakeSamples(model, options).items.at(0).feeds;
}

std::vector<double> First(const ModelInputs& model, const ModelOptions& options = {}) {
  return AllNumbers(*Feeds(model, options)[0].tensor);
}

std::string Refusal(const ModelInputs& model, const ModelOptions& options) {
  return ErrorText([&] { MakeSamples(model, options); });
}

template <typename T>
std::string Npy(const TempFolder& folder, const char* name, DType dtype, const Shape& shape,
                const std::vector<T>& data) {
  WriteNpy(*MakeMemoryTensor(dtype, shape, RawBytes(data)), folder.path() / name);
  return folder.path() / name;
}

TEST(RandomInputs, SuitAnEncoder) {
  const auto feeds = Feeds(Encoder(), {.input_shape = "input_ids:3,64"});
  const auto ids = AllNumbers(*feeds[0].tensor);
  EXPECT_THAT(ids, Each(AllOf(Ge(0), Lt(50))));
  EXPECT_GT(std::set(ids.begin(), ids.end()).size(), 40);
  ASSERT_THAT(feeds[1].tensor->shape(), ElementsAre(3, 64));
  for (size_t row = 0; row < 3; ++row) {
    EXPECT_THAT(ReadNumbers<double>(*feeds[1].tensor, 64 * row, 48), Each(1));
    EXPECT_THAT(ReadNumbers<double>(*feeds[1].tensor, 64 * row + 63, 1), Each(0));
  }
  EXPECT_THAT(ReadNumbers<double>(*feeds[2].tensor, 30, 4), ElementsAre(0, 0, 1, 1));
}

TEST(RandomInputs, SuitADecoder) {
  const auto feeds = Feeds(Decoder(), {.input_shape = "input_ids:1,3"});
  EXPECT_THAT(feeds[3].tensor->shape(), ElementsAre(1, 2, 8, 4));
  EXPECT_THAT(AllNumbers(*feeds[1].tensor), ElementsAre(0, testing::_, 1, 1, 1, 1, 1, 1, 1, 1, 1));
  EXPECT_THAT(AllNumbers(*feeds[2].tensor), ElementsAre(8, 9, 10));
  EXPECT_THAT(AllNumbers(*feeds[4].tensor), ElementsAre(1));

  const auto first_step = Feeds(Decoder(), {.input_shape = "input_ids:2,3;attention_mask:2,3"});
  EXPECT_THAT(first_step[3].tensor->shape(), ElementsAre(2, 2, 0, 4));
  EXPECT_THAT(AllNumbers(*first_step[4].tensor), ElementsAre(0));
}

TEST(RandomInputs, SayWhenAMaskHidesNothing) {
  const ModelInputs fused = Reconciled(Decoder(), {.sums_mask = true});
  EXPECT_THAT(AllNumbers(*Feeds(fused)[1].tensor), Each(1));
  EXPECT_THAT(MakeSamples(fused, {}).notes, testing::Contains(HasSubstr("attention_mask hides nothing")));
  EXPECT_THAT(MakeSamples(Encoder(), {.shape_range = "input_ids:1,2~8"}).notes, testing::IsEmpty());
}

TEST(RandomInputs, LengthsFitTheirSequences) {
  const auto lengths = [](const std::vector<std::string>& axes, const char* shape) {
    const ModelInputs model{"m.onnx", {Input("x", DType::kFloat32, axes), Input("seq_lens", DType::kInt32, {"b"})}};
    return AllNumbers(*Feeds(model, {.input_shape = shape})[1].tensor);
  };
  EXPECT_THAT(lengths({"b", "t", "8"}, "x:4,5,8"), ElementsAre(5, 4, 3, 3));
  EXPECT_THAT(lengths({"t", "b", "8"}, "x:5,2,8"), ElementsAre(5, 4));
  EXPECT_THAT(lengths({"t", "b", "8"}, "seq_lens:2"), ElementsAre(16, 15));
  EXPECT_THAT(lengths({"b", "80", "t"}, "x:1,80,9"), ElementsAre(9));
}

TEST(RandomInputs, TryASwitchBothWays) {
  const Samples samples = MakeSamples(One(DType::kBool, {}), {});
  ASSERT_EQ(samples.items.size(), 2);
  EXPECT_THAT(AllNumbers(*samples.items[0].feeds[0].tensor), ElementsAre(1));
  EXPECT_THAT(AllNumbers(*samples.items[1].feeds[0].tensor), ElementsAre(0));
  EXPECT_EQ(MakeSamples(One(DType::kBool, {}), {.samples = 1}).items.size(), 1);
  EXPECT_EQ(MakeSamples(Decoder(), {.input_shape = "input_ids:1,4"}).items.size(), 1);
}

TEST(Inputs, ThatProveNothingAreRefused) {
  const TempFolder folder;
  const ModelInputs model = One(DType::kFloat32, {"n"});
  const auto file = [&](const std::vector<float>& data) {
    return ModelOptions{.input_data = {Npy(folder, "x.npy", DType::kFloat32, {2}, data)}};
  };
  EXPECT_THAT(Refusal(model, {.input_shape = "x:0"}), HasSubstr("nothing to compare"));
  EXPECT_THAT(Refusal(model, file({NAN, NAN})), HasSubstr("only NaN"));
  EXPECT_THAT(MakeSamples(model, file({NAN, 1})).notes, ElementsAre(HasSubstr("NaN in 1 element")));
}

TEST(Inputs, OfAnotherShapeGetTheRemedy) {
  const TempFolder folder;
  const ModelInputs model = One(DType::kFloat32, {"n", "3", "h", "w"});
  const auto refusal = [&](const Shape& shape) {
    return Refusal(model, {.input_data = {Npy(folder, "x.npy", DType::kFloat32, shape, std::vector<float>(12))}});
  };
  EXPECT_THAT(refusal({3, 2, 2}), HasSubstr("add the batch axis"));
  EXPECT_THAT(refusal({1, 2, 2, 3}), HasSubstr("transpose(0, 3, 1, 2)"));
  EXPECT_THAT(ErrorText([&] { AdaptSample(MakeSamples(One(DType::kFloat32, {"4"}), {}).items[0], model); }),
              HasSubstr("two forms of one model"));
}

TEST(RandomInputs, DependOnTheSeedAlone) {
  const ModelInputs model = One(DType::kFloat32, {"9000"});
  const TensorPtr tensor = Feeds(model)[0].tensor;
  const auto numbers = AllNumbers(*tensor);
  EXPECT_THAT(numbers, Each(AllOf(Ge(0), Lt(1))));
  // From SplitMix64 in Python.
  EXPECT_EQ(numbers[0] * (1 << 24), 2175092);
  EXPECT_EQ(numbers[8999] * (1 << 24), 13419200);
  EXPECT_EQ(ReadNumbers<double>(*tensor, 4097, 1)[0], numbers[4097]);
  EXPECT_NE(First(model, {.seed = 1}), numbers);
  const Samples two = MakeSamples(model, {.samples = 2});
  EXPECT_EQ(two.seed, 0);
  EXPECT_EQ(two.items[1].label, "sample 2");
  EXPECT_NE(AllNumbers(*two.items[1].feeds[0].tensor), numbers);
}

TEST(FreeAxes, AreChosenAndSaidOrRefused) {
  const Samples samples = MakeSamples(Encoder(), {});
  ASSERT_EQ(samples.items.size(), 2);
  EXPECT_EQ(samples.items[0].label, "batch size 1");
  EXPECT_THAT(samples.items[0].feeds[2].tensor->shape(), ElementsAre(1, 16));
  EXPECT_THAT(samples.items[1].feeds[2].tensor->shape(), ElementsAre(2, 16));
  EXPECT_THAT(samples.notes, ElementsAre(HasSubstr("batch = 1 or 2 and n = 16")));
  EXPECT_THAT(Feeds(One(DType::kFloat32, {"", "3", "", ""}))[0].tensor->shape(), ElementsAre(1, 3, 224, 224));
  EXPECT_THAT(ErrorText([] { MakeSamples(Encoder(), {}, FreeAxes::kRefuse); }),
              HasSubstr("--input-shape 'input_ids:1,16'"));
}

TEST(FreeAxes, FollowASweep) {
  const Samples samples = MakeSamples(Encoder(), {.shape_range = "input_ids:1,8~9", .samples = 2});
  ASSERT_EQ(samples.items.size(), 4);
  EXPECT_EQ(samples.items[2].label, "input_ids:1,9, sample 1");
  EXPECT_THAT(samples.items[2].feeds[1].tensor->shape(), ElementsAre(1, 9));
}

TEST(FreeAxes, WrongShapesGetWhatTheModelTakes) {
  const ModelInputs model = One(DType::kFloat32, {"n", "3"});
  for (const char* shape : {"y:1,3", "x:1,4", "x:3"}) {
    EXPECT_THAT(Refusal(model, {.input_shape = shape}), HasSubstr("x (float32 [n, 3])")) << shape;
  }
  EXPECT_THAT(Refusal(model, {.input_shape = "x:9999999999,3"}), HasSubstr("more than 16 GiB"));
}

TEST(InputFiles, ArraysConvertOnlyWithoutLoss) {
  const TempFolder folder;
  const ModelInputs model = One(DType::kFloat32, {"n"});
  const std::string integers = Npy<int32_t>(folder, "a.npy", DType::kInt32, {3}, {1, 2, 3});
  EXPECT_THAT(First(model, {.input_data = {integers}}), ElementsAre(1, 2, 3));
  const std::string doubles = Npy<double>(folder, "b.npy", DType::kFloat64, {2}, {0.5, 0.1});
  EXPECT_THAT(Refusal(model, {.input_data = {doubles}}), HasSubstr("its value 0.1 would change"));
  EXPECT_THAT(Refusal(model, {.input_data = {integers + "," + doubles}}), HasSubstr("gives 2 inputs"));
  EXPECT_THAT(Refusal(model, {.input_data = {integers}, .seed = 1}), HasSubstr("--seed: is for random inputs"));
  EXPECT_THAT(Refusal(model, {.input_data = {folder.path()}}), HasSubstr("is a folder"));
  const std::string turned = Npy<float>(folder, "c.npy", DType::kFloat32, {3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(Refusal(One(DType::kFloat32, {"2", "3"}), {.input_data = {turned}}), HasSubstr("is float32 [3, 2]"));
}

TEST(InputFiles, RawBytesAreJudgedByTheirCount) {
  const TempFolder folder;
  const std::string halves = folder.Write("x.bin", RawBytes<uint16_t>({0x3c00, 0xc000}));
  const Samples samples = MakeSamples(One(DType::kFloat32, {"2"}), {.input_data = {halves}});
  EXPECT_THAT(AllNumbers(*samples.items[0].feeds[0].tensor), ElementsAre(1, -2));
  EXPECT_THAT(samples.notes, ElementsAre(HasSubstr("read as float16")));
  EXPECT_FALSE(samples.seed);
  EXPECT_THAT(First(One(DType::kInt8, {"n", "2"}), {.input_data = {halves}}), ElementsAre(0, 60, 0, -64));
  EXPECT_THAT(Refusal(One(DType::kFloat32, {"4"}), {.input_data = {halves}}),
              AllOf(HasSubstr("has 4 bytes"), HasSubstr("takes 16")));
  EXPECT_THAT(Refusal(One(DType::kInt8, {"n", "m"}), {.input_data = {halves}}), HasSubstr("--input-shape"));
}

TEST(AdaptSample, PairsByNameThenOrderAndKeepsValues) {
  const ModelInputs golden{"g", {Input("x", DType::kFloat32, {"n"}), Input("ids", DType::kInt64, {"n"}, 9)}};
  const ModelInputs target{"t", {Input("ids", DType::kInt32, {"40"}), Input("x:0", DType::kFloat16, {"40"})}};
  const Sample sample = MakeSamples(Reconciled(golden, target), {}).items[0];
  const Sample adapted = AdaptSample(sample, target);
  EXPECT_EQ(adapted.feeds[1].name, "x:0");
  EXPECT_EQ(adapted.feeds[1].tensor->dtype(), DType::kFloat16);
  EXPECT_EQ(AllNumbers(*adapted.feeds[1].tensor), AllNumbers(*sample.feeds[0].tensor));
  EXPECT_EQ(AllNumbers(*adapted.feeds[0].tensor), AllNumbers(*sample.feeds[1].tensor));
  EXPECT_THAT(ErrorText([&] { AdaptSample(sample, Encoder()); }), HasSubstr("the other model takes x and ids"));
  const Sample large{.feeds = {{"x", MakeMemoryTensor(DType::kInt64, {1}, RawBytes<int64_t>({int64_t{1} << 31}))}}};
  EXPECT_THAT(ErrorText([&] { AdaptSample(large, One(DType::kInt32, {"1"})); }), HasSubstr("would change"));
}

TEST(Encode, KeepsEveryHalfAndRoundsTiesToEven) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const auto decode = dtype == DType::kFloat16 ? DecodeFloat16 : DecodeBFloat16;
    const auto encode = [&](long double number) {
      uint16_t bits = 0;
      Encode(dtype, {&number, 1}, reinterpret_cast<std::byte*>(&bits));
      return bits;
    };
    uint16_t bits = 0;
    for (; std::isfinite(decode(bits + 1)); ++bits) {
      const long double low = decode(bits);
      ASSERT_EQ(encode(-low), bits | 0x8000);
      ASSERT_EQ(encode((low + decode(bits + 1)) / 2), bits + bits % 2);
    }
    EXPECT_EQ(encode(1e300L), bits + 1);
    EXPECT_TRUE(std::isnan(decode(encode(NAN))));
  }
}

}  // namespace
}  // namespace opdiff
