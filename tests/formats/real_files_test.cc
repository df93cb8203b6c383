#include <gmock/gmock.h>

#include "base/format.h"
#include "formats/tensor_inputs.h"
#include "support/seeded_property.h"
#include "support/temp_folder.h"

namespace opdiff {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kSamples[] = {
    "bare.pt",     "deflated.npz", "dtypes.pt",    "dtypes.safetensors", "fortran.npy",  "kinds.pt",     "legacy.pt",
    "pickled.pkl", "protocol1.pt", "protocol2.pt", "protocol3.pt",       "protocol4.pt", "protocol5.pt", "stored.npz"};

TEST(RealFiles, ACheckpointIsTheSameInEveryContainerAndProtocol) {
  for (const char* name :
       {"protocol1.pt", "protocol2.pt", "protocol3.pt", "protocol4.pt", "protocol5.pt", "legacy.pt", "pickled.pkl"}) {
    EXPECT_EQ(Listing(SampleBytes(name)), R"(model.w float32[2, 3] 1 2 3 4 5 6
7.1.0 float32[3, 2] 1 4 2 5 3 6
7.1.1 float32[2] 5 6
half bfloat16[2, 3] 1 2 3 4 5 6
cube int16[2, 2, 2] 0 1 4 5 2 3 6 7
array float32[2, 3] 1 2 3 4 5 6
args: an object of class argparse.Namespace
)") << name;
  }
}

TEST(RealFiles, SpecialTensorsGiveTheirValuesOrAreNamed) {
  EXPECT_EQ(Listing(SampleBytes("kinds.pt")), R"(expanded float32[2, 2] 1 2 1 2
conj complex64[2] 1 -2 3 4
neg float32[2] -2 4
tagged float32[2, 3] 1 2 3 4 5 6
topk.0 float32[2, 1] 3 6
topk.1 int64[2, 1] 2 2
per_tensor quint8[2, 3] 1 2 3 4 5 6
per_channel qint8[2, 3] 1 2 3 4 5 6
coo float32[2, 3] 0 2 0 0 0 5
csr float32[2, 3] 0 2 0 0 0 5
csc float32[2, 3] 0 2 0 0 0 5
bsr: a sparse tensor of layout torch.sparse_bsr
meta: a meta tensor, which has no values
float4: a tensor of the unsupported type torch.float4_e2m1fn_x2
)");
}

TEST(RealFiles, EveryDTypeIsRead) {
  const std::string torch = Listing(SampleBytes("dtypes.pt"));
  const std::string safetensors = Listing(SampleBytes("dtypes.safetensors"));
  for (size_t i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype == DType::kHiFloat8) continue;  // Neither format has it.
    const char* real = dtype == DType::kBool ? "1 1" : "1 4";
    const std::string line = Format("{0} {0}[2] {1}\n", Name(dtype), IsComplex(dtype) ? "1 0 4 0" : real);
    EXPECT_THAT(torch, HasSubstr(line));
    if (dtype == DType::kComplex32 || dtype == DType::kComplex128) continue;
    EXPECT_THAT(safetensors, HasSubstr(line));
  }
}

TEST(RealFiles, NumpyFilesAreRead) {
  EXPECT_EQ(Listing(SampleBytes("fortran.npy")), " float64[3, 2] 1 4 2 5 3 6\n");
  for (const char* name : {"stored.npz", "deflated.npz"}) {
    EXPECT_EQ(Listing(SampleBytes(name)), "arr_0 float32[2, 3] 1 2 3 4 5 6\nwords: an array of strings (dtype U1)\n");
  }
}

TEST(RealFiles, AreRecognisedByContentAlone) {
  for (const char* name : kSamples) EXPECT_TRUE(LooksLikeTensorFile(MemorySource("x", SampleBytes(name)))) << name;
  const TempFolder folder;
  const TensorFile file = ReadTensorFile(folder.Write("renamed.npy", SampleBytes("bare.pt")));
  ASSERT_EQ(file.tensors.size(), 1U);
  EXPECT_EQ(file.tensors[0].key, "");
  EXPECT_EQ(file.tensors[0].tensor->shape(), Shape({2, 3}));
}

TEST(OtherFiles, AreRefusedForWhatTheyAre) {
  EXPECT_THAT(Listing(""), StartsWith("input: is empty"));
  EXPECT_THAT(Listing("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(Listing(std::string(257, 'x').append("ustar")), HasSubstr("is a tar archive"));
  for (const std::string& other : {std::string("{\"data\":{}}"), LittleEndian(0x280, 8) + "\n\0032.0"}) {
    EXPECT_FALSE(LooksLikeTensorFile(MemorySource("x", other)));
    EXPECT_THAT(Listing(other), StartsWith("input: does not start as"));
  }
}

TEST(DamagedFiles, EveryCutIsRefusedAtOpen) {
  for (const char* name : kSamples) {
    const std::string bytes = SampleBytes(name);
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_THAT(Listing(bytes.substr(0, size)), StartsWith("input: ")) << name << " cut at " << size;
    }
  }
}

// Listing lets through any exception but Error, and the sanitizers watch for the rest.
TEST(DamagedFiles, ChangedBytesGiveTensorsOrAnErrorThatNamesTheFile) {
  for (const char* name : kSamples) {
    const std::string sound = SampleBytes(name);
    ExpectAlways(1000, [&] {
      std::string bytes = sound;
      for (int changes = Draw(1, 4); changes > 0; --changes) {
        char& byte = bytes[Draw<size_t>(0, bytes.size() - 1)];
        byte = Draw(0, 1) == 0 ? static_cast<char>(Draw(0, 255)) : sound[Draw<size_t>(0, sound.size() - 1)];
      }
      const std::string listing = Listing(bytes);
      RC_ASSERT(listing.ends_with('\n') || listing.starts_with("input"));
    });
  }
}

}  // namespace
}  // namespace opdiff
