#include "models/onnx/noise.h"

namespace opdiff {
namespace {

class DitheredSource final : public ByteSource {
 public:
  DitheredSource(ByteRange codes, int bits, double one_in, uint64_t seed)
      : codes_(std::move(codes)), bits_(bits), below_(2 / one_in - 1), seed_(seed) {}

  const std::string& name() const override { return codes_.source->name(); }
  uint64_t size_bytes() const override { return codes_.size_bytes; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    codes_.source->Read(codes_.offset_bytes + offset, count, out);
    auto* bytes = static_cast<uint8_t*>(out);
    for (uint64_t bit = (offset * 8 + bits_ - 1) / bits_ * bits_; bit < (offset + count) * 8; bit += bits_)
      bytes[bit / 8 - offset] ^= static_cast<uint8_t>((Noise(seed_, bit) < below_ ? 1 : 0) << (bit % 8));
  }

  ByteRange codes_;
  int bits_;
  double below_;
  uint64_t seed_;
};

}  // namespace

double Noise(uint64_t seed, uint64_t place) {
  uint64_t bits = (place + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1b54a32d192ed03;
  bits = (bits ^ (bits >> 32)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 29)) * 0x94d049bb133111eb;
  return static_cast<double>(static_cast<int64_t>(bits) >> 11) * 0x1p-52;
}

ByteRange Dithered(const ByteRange& codes, int bits, double one_in, uint64_t seed) {
  return WholeOf(std::make_shared<DitheredSource>(codes, bits, one_in, seed));
}

}  // namespace opdiff
