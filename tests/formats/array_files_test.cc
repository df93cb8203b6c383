#include <gmock/gmock.h>

#include "base/format.h"
#include "formats/tensor_inputs.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/safetensors.h"
#include "support/error_text.h"
#include "support/seeded_property.h"
#include "support/temp_folder.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::HasSubstr;

std::string Npy(std::string_view descr, std::string_view shape, std::string_view data, char version = 1) {
  return NpyBytes(Format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n", descr, shape), data, version);
}

std::string Safetensors(const std::string& header, const std::string& data = "\1\2\3") {
  return LittleEndian(header.size(), 8) + header + data;
}

// Random bytes in Fortran order, so that a writer has to reorder them.
TensorPtr DrawTensor(DType last_dtype) {
  StridedLayout layout{static_cast<DType>(Draw(0, static_cast<int>(last_dtype))), Shape(Draw<size_t>(0, 3))};
  for (int64_t& size : layout.shape) size = Draw(0, 5);
  layout.strides = ColumnMajorStrides(layout.shape);
  return MakeStridedTensor(std::make_shared<MemorySource>("noise", NoiseBytes(2000, Draw(1, 1000))), layout);
}

TEST(Npy, ReadsEveryVersionAndSpelling) {
  for (const char version : {1, 2, 3}) EXPECT_EQ(Listing(Npy("'|u1'", "(2,)", "\1\2", version)), " uint8[2] 1 2\n");
  EXPECT_EQ(Listing(Npy("'>i2'", "(1L, 1L)", "\1\2")), " int16[1, 1] 258\n");
  EXPECT_EQ(Listing(Npy("'<f1'", "()", "\x3c")), " float8_e5m2[] 1\n");
  EXPECT_EQ(Listing(NpyBytes(R"({"shape":(),"fortran_order":True,"descr":"i1"})" + std::string(5000, ' '), "\7")),
            " int8[] 7\n");
}

TEST(Npy, SaysThatItAssumesBFloat16) {
  const TensorFile file = ReadBytes(Npy("'<V2'", "()", "\x80\x3f"));
  EXPECT_THAT(AllNumbers(*file.tensors.at(0).tensor), testing::ElementsAre(1));
  EXPECT_THAT(file.notes, testing::ElementsAre(HasSubstr("bfloat16")));
}

TEST(Npy, NamesWhatItDeclines) {
  EXPECT_THAT(Listing(Npy("'|O'", "()", "")), HasSubstr("truncated at byte 65"));  // Its pickle is missing.
  EXPECT_THAT(Listing(Npy("'<V1'", "()", "x")), HasSubstr("(dtype V1)"));
  EXPECT_THAT(Listing(Npy("[('a', '<f4')]", "()", "abcd")), HasSubstr("structured"));
  EXPECT_THAT(Listing(Npy("'<f4'", "()", "abcd", 4)), HasSubstr("version 4"));
  EXPECT_THAT(Listing(Npy("'<f4'", "(-1,)", "")), HasSubstr("the size of an axis at byte 61"));
  EXPECT_THAT(Listing(Npy("'<f4'", "(4294967296, 4294967296)", "")), HasSubstr("a possible shape"));
  EXPECT_THAT(Listing(Npy("'<f4'", "(1000000000,)", "abcd")), HasSubstr("needs 4000000000 bytes, but has 4"));
}

TEST(Npz, KeepsEachArrayWithinItsMember) {
  const std::string array = Npy("'|u1'", "(2,)", "\1\2");
  EXPECT_EQ(Listing(ZipBytes({{"a/", ""}, {"a/输出.npy.npy", array}, {"notes.txt", "x"}})),
            "a/输出.npy uint8[2] 1 2\nnotes.txt: a zip member that is not a .npy file\n");
  EXPECT_THAT(Listing(ZipBytes({{"a.npy", array.substr(0, array.size() - 1)}, {"b.npy", array}})),
              HasSubstr("needs 2 bytes, but has 1"));
}

TEST(Safetensors, ReadsUnalignedDataInAnyOrderAndSkipsUnknownTypes) {
  EXPECT_EQ(Listing(Safetensors(R"({"a":{"data_offsets":[1,3],"shape":[],"dtype":"U16","more":[{"shape":"x"}]},
      "b":{"dtype":"I8","shape":[1],"data_offsets":[0,1]},"c":{"dtype":"F4","shape":[0],"data_offsets":[3,3]}})")),
            "a uint16[] 770\nb int8[1] 1\nc: a tensor of the unsupported type F4\n");
}

TEST(Safetensors, IsNotMistakenForAPickle) {
  std::string header = R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})";
  header.resize(0x280280, ' ');
  EXPECT_EQ(Listing(Safetensors(header)), "a uint8[3] 1 2 3\n");
}

TEST(Safetensors, RefusesAHeaderThatContradictsItself) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"dtype":"U8","shape":[2],"data_offsets":[0,3]})", "do not fit shape [2]"},
      {R"({"dtype":"U8","shape":[4],"data_offsets":[0,4]})", "truncated"},
      {R"({"dtype":"U8","shape":[-3],"data_offsets":[0,3]})", "impossible shape"},
      {R"({"dtype":"U8","shape":3,"data_offsets":[0,3]})", "impossible shape"},
      {R"({"dtype":"U8","data_offsets":[0,1]})", "lacks"},
      {R"({"dtype":"U8","shape":[],"data_offsets":[0,1]},"a":{})", "appears twice"},
      {"7", "is not an object"},
      {std::string(100000, '['), "cannot be read"}};
  for (const auto& [entry, message] : cases)
    EXPECT_THAT(Listing(Safetensors("{\"a\":" + entry + "}")), HasSubstr(message));
}

TEST(WriteNpy, RoundTripsEveryDTypeExactly) {
  const TempFolder folder;
  ExpectAlways(300, [&] {
    const TensorPtr tensor = DrawTensor(DType::kComplex128);
    const DType written = WriteNpy(*tensor, folder.path() / "a.npy");
    const TensorPtr read = ReadTensorFile(folder.path() / "a.npy").tensors.at(0).tensor;
    RC_ASSERT(read->dtype() == written && read->shape() == tensor->shape());
    RC_ASSERT(RawBytes(AllNumbers(*read)) == RawBytes(AllNumbers(*tensor)));
  });
}

TEST(WriteNpy, WritesNumpysHeaderAndWidensWhatNumpyLacks) {
  const TempFolder folder;
  const Path path = folder.path() / "a.npy";
  EXPECT_EQ(WriteNpy(*MakeMemoryTensor(DType::kFloat16, {}, "ab"), path), DType::kFloat16);
  EXPECT_EQ(WriteNpy(*MakeMemoryTensor(DType::kComplex32, {}, "abcd"), path), DType::kComplex64);
  EXPECT_EQ(WriteNpy(*MakeMemoryTensor(DType::kBFloat16, {1}, "\x80\x3f"), path), DType::kFloat32);
  const std::string header = Format("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
  EXPECT_EQ(File(path).ReadString(0, 132), NpyBytes(header, RawBytes<float>({1})));
}

TEST(WriteNpy, JoinsItsBlocks) {
  const TempFolder folder;
  const std::string bytes = NoiseBytes(2500000);
  WriteNpy(*MakeMemoryTensor(DType::kInt16, {1250000}, bytes), folder.path() / "a.npy");
  EXPECT_TRUE(StoredBytes(*ReadTensorFile(folder.path() / "a.npy").tensors.at(0).tensor) == bytes);
}

TEST(WriteSafetensors, RoundTripsSeveralTensors) {
  const TempFolder folder;
  ExpectAlways(200, [&] {
    std::vector<NamedTensor> tensors;
    for (int i = Draw(0, 3); i >= 0; --i) tensors.push_back({Format("层 \"{}\"", i), DrawTensor(DType::kFloat64)});
    std::erase_if(tensors, [](const NamedTensor& named) { return named.tensor->dtype() == DType::kHiFloat8; });
    RC_PRE(!tensors.empty());
    WriteSafetensors(tensors, folder.path() / "a");
    const TensorFile file = ReadTensorFile(folder.path() / "a");
    RC_ASSERT(std::ranges::is_permutation(tensors, file.tensors, [](const NamedTensor& a, const NamedTensor& b) {
      return a.key == b.key && a.tensor->dtype() == b.tensor->dtype() && a.tensor->shape() == b.tensor->shape() &&
             StoredBytes(*a.tensor) == StoredBytes(*b.tensor);
    }));
  });
}

TEST(WriteSafetensors, RefusesWhatTheFormatCannotHoldAndLeavesNoFile) {
  const TempFolder folder;
  const auto error = [&](const std::vector<NamedTensor>& tensors) {
    return ErrorText([&] { WriteSafetensors(tensors, folder.path() / "a"); });
  };
  const TensorPtr byte = MakeMemoryTensor(DType::kUInt8, {}, "x");
  EXPECT_THAT(error({{"z", MakeMemoryTensor(DType::kComplex128, {0}, "")}}), HasSubstr("has no complex128"));
  EXPECT_THAT(error({{"a", byte}, {"a", byte}}), HasSubstr("used twice"));
  EXPECT_THAT(error({{"__metadata__", byte}}), HasSubstr("reserved"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace opdiff
