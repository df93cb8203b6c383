#include "formats/stream_source.h"

#include <gmock/gmock.h>

namespace opdiff {
namespace {

constexpr uint64_t kStreamBytes = 1 << 20;

// Each byte is the number of its piece.
class CountingDecoder final : public StreamDecoder {
 public:
  explicit CountingDecoder(uint64_t& decoded_bytes) : decoded_bytes_(decoded_bytes) {}

  void Next(size_t count, std::byte* out) override {
    decoded_bytes_ += count;
    while (count > 0) {
      const size_t run = std::min<uint64_t>(count, kStreamPieceBytes - position_ % kStreamPieceBytes);
      std::memset(out, static_cast<int>(position_ / kStreamPieceBytes), run);
      out += run;
      position_ += run;
      count -= run;
    }
  }

 private:
  uint64_t& decoded_bytes_;
  uint64_t position_ = 0;
};

// As the blocks of a transposed tensor do.
TEST(StreamSource, StopsDecodingIfItIsPassedOverAgainAndAgain) {
  uint64_t decoded_bytes = 0;
  const auto source =
      MakeStreamSource("stream", kStreamBytes, [&] { return std::make_unique<CountingDecoder>(decoded_bytes); });
  for (int pass = 0; pass < 1000; ++pass) {
    ASSERT_EQ(source->ReadString(2 * kStreamPieceBytes - 1, 2), "\1\2");
    ASSERT_EQ(source->ReadString(kStreamBytes - 1, 1), "\37");
  }
  EXPECT_LT(decoded_bytes, 100 * kStreamBytes);
}

}  // namespace
}  // namespace opdiff
