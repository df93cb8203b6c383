#include "formats/zip/zip.h"

#include <gmock/gmock.h>

#include "base/worker_pool.h"
#include "formats/tensor_inputs.h"
#include "support/error_text.h"
#include "support/seeded_property.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::HasSubstr;

class CountingSource final : public ByteSource {
 public:
  explicit CountingSource(std::string bytes) : bytes_("input", std::move(bytes)) {}

  const std::string& name() const override { return bytes_.name(); }
  uint64_t size_bytes() const override { return bytes_.size_bytes(); }
  uint64_t read_bytes() const { return read_bytes_; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    read_bytes_ += count;
    bytes_.Read(offset, count, out);
  }

  MemorySource bytes_;
  mutable uint64_t read_bytes_ = 0;
};

ByteRange OpenMember(std::string zip, std::string_view name) {
  const ZipArchive archive(std::make_shared<MemorySource>("input", std::move(zip)));
  return archive.Open(*archive.Find(name));
}

// The error from reading a deflated member whose directory entry has `bytes` at `offset`.
std::string ErrorWithEntry(size_t offset, const std::string& bytes) {
  std::string zip = ZipBytes({{"a", std::string(1000, 'x')}}, {.deflated = true});
  zip.replace(zip.find("PK\1\2") + offset, bytes.size(), bytes);
  return ErrorText([&] {
    const ByteRange range = OpenMember(zip, "a");
    range.source->ReadString(range.offset_bytes, range.size_bytes);
  });
}

TEST(Zip, GivesAnyPartOfAMemberInAnyOrder) {
  ExpectAlways(60, [] {
    const std::string content = NoiseBytes(Draw(0, 50000)) + std::string(Draw(0, 50000), 'x');
    const ZipOptions options{Draw(0, 1) == 1, Draw(0, 1) == 1, std::string(Draw(0, 2) * 30000, 'c')};
    const ByteRange range = OpenMember(ZipBytes({{"z", "first"}, {"m", content}, {"a", ""}}, options), "m");
    RC_ASSERT(range.size_bytes == content.size() && range.source->sequential() == options.deflated);
    for (int read = 0; read < 6; ++read) {
      const auto offset = Draw<size_t>(0, content.size());
      const auto count = Draw<size_t>(0, content.size() - offset);
      RC_ASSERT(range.source->ReadString(range.offset_bytes + offset, count) == content.substr(offset, count));
    }
  });
}

TEST(Zip, ADeflatedMemberServesSeveralThreads) {
  const std::string content = NoiseBytes(100000);
  const ByteRange range = OpenMember(ZipBytes({{"a", content}}, {.deflated = true}), "a");
  std::string read(content.size(), '\0');
  WorkerPool(4).ForEach(100, [&](size_t i) { range.source->Read((99 - i) * 1000, 1000, &read[(99 - i) * 1000]); });
  EXPECT_TRUE(read == content);
}

TEST(Zip, AnArrayIsNotReadAtOpenAndOnlyOnceInOrder) {
  const std::string data = NoiseBytes(1000000);
  const std::string npy = NpyBytes("{'descr': '|u1', 'fortran_order': False, 'shape': (1000000,)}", data);
  for (const bool deflated : {false, true}) {
    const auto source = std::make_shared<CountingSource>(ZipBytes({{"a.npy", npy}}, {.deflated = deflated}));
    const TensorPtr tensor = ReadTensorFile(source).tensors.at(0).tensor;
    EXPECT_LT(source->read_bytes(), 40000U);
    EXPECT_EQ(tensor->access(), deflated ? Access::kSequential : Access::kRandom);
    std::string read;
    while (read.size() < data.size()) read += StoredBytes(*tensor, read.size(), 10000);
    EXPECT_TRUE(read == data);
    EXPECT_LT(source->read_bytes(), 1100000U);
  }
}

TEST(Zip, ChecksWhatTheDirectoryClaims) {
  EXPECT_THAT(ErrorWithEntry(8, "\1"), HasSubstr("encrypted"));
  EXPECT_THAT(ErrorWithEntry(10, "\14"), HasSubstr("zip method 12"));
  EXPECT_THAT(ErrorWithEntry(16, "1234"), HasSubstr("fails its checksum"));
  EXPECT_EQ(ErrorWithEntry(16, LittleEndian(0, 4)), "no error");
  EXPECT_THAT(ErrorWithEntry(20, LittleEndian(5, 4)), HasSubstr("ends early"));
  EXPECT_THAT(ErrorWithEntry(20, LittleEndian(5000, 4)), HasSubstr("entry 1 of the zip directory"));
  EXPECT_THAT(ErrorWithEntry(24, LittleEndian(1001, 4)), HasSubstr("ends early"));
  EXPECT_THAT(ErrorWithEntry(24, LittleEndian(1 << 30, 4)), HasSubstr("claim to hold"));
  EXPECT_THAT(ErrorWithEntry(24, LittleEndian(UINT32_MAX, 4)), HasSubstr("entry 1 of the zip directory"));
  EXPECT_THAT(ErrorWithEntry(42, "\1"), HasSubstr("does not match"));
}

}  // namespace
}  // namespace opdiff
