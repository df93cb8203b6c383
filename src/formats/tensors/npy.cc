#include "formats/tensors/npy.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/tensors/torch_file.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},   {"i4", DType::kInt32},
    {"i8", DType::kInt64},     {"u1", DType::kUInt8},       {"u2", DType::kUInt16},  {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},    {"f2", DType::kFloat16},     {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

std::string_view ContentOf(std::string_view code) {
  if (code == "V1") return "one-byte values that may be float8, int4 or other";
  if (code.starts_with('U') || code.starts_with('S')) return "strings";
  if (code.starts_with('O')) return "Python objects";
  if (code.starts_with('M') || code.starts_with('m')) return "times";
  if (code.starts_with('V')) return "records";
  return "an unsupported type";
}

// The header of an array of numbers is under 1 KiB even with the most axes. What follows is padding.
constexpr size_t kParsedBytes = 2048;

// Reads the few Python literals that a header holds.
class HeaderParser {
 public:
  HeaderParser(const ByteSource& source, std::string_view text, uint64_t offset)
      : source_(source), rest_(text), end_offset_(offset + text.size()) {}

  NpyHeader Parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    Expect("{");
    while (!Accept("}")) {
      const std::string_view key = Quoted();
      Expect(":");
      if (key == "descr") {
        if (Accept("[")) return {.content = "an array of records (a structured dtype)"};
        descr = Quoted();
      } else if (key == "fortran_order") {
        fortran_order = Accept("True");
        if (!*fortran_order) Expect("False");
      } else if (key == "shape") {
        shape = Sizes();
      } else {
        Reject("a known key");
      }
      Accept(",");
    }
    if (!descr || !fortran_order || !shape) Reject("descr, fortran_order and shape");
    if (!CountElements(*shape)) Reject("a possible shape");

    const bool big_endian = descr->starts_with('>');
    if (descr->find_first_of("<>|=") == 0) descr->remove_prefix(1);
    const auto dtype = ParseNumpyCode(*descr);
    if (!dtype) return {.content = DescribeNumpyArray(*descr), .holds_objects = descr->starts_with('O')};
    StridedLayout layout{.dtype = *dtype, .shape = std::move(*shape), .big_endian = big_endian};
    if (*fortran_order) layout.strides = ColumnMajorStrides(layout.shape);
    return {std::move(layout)};
  }

 private:
  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Accept(std::string_view token) {
    Take(rest_.find_first_not_of(" \t\r\n"));
    return rest_.starts_with(token) && !Take(token.size()).empty();
  }

  void Expect(std::string_view token) {
    if (!Accept(token)) Reject(token);
  }

  std::string_view Quoted() {
    const std::string_view quote = Accept("\"") ? "\"" : "'";
    if (quote == "'") Expect(quote);
    const std::string_view text = Take(rest_.find(quote));
    Expect(quote);
    return text;
  }

  Shape Sizes() {
    Shape shape;
    Expect("(");
    while (!Accept(")")) {
      const auto size = ParseCount(Take(rest_.find_first_not_of("0123456789")));
      if (!size) Reject("the size of an axis");
      shape.push_back(*size);
      Accept("L");  // Python 2 marks long integers so.
      Accept(",");
    }
    return shape;
  }

  [[noreturn]] void Reject(std::string_view expected) const {
    FailDamaged(source_, Format("the .npy header lacks {} at byte {}", expected, end_offset_ - rest_.size()));
  }

  const ByteSource& source_;
  std::string_view rest_;
  uint64_t end_offset_;
};

// False if the pickle holds nothing that is wanted.
bool AddObjects(const ByteRange& pickle, const std::string& key, Depth depth, TensorFile& file) {
  TensorFile objects = ReadTorchPickle(pickle, depth);
  if (objects.tensors.empty()) return false;
  const auto full_key = [&](const std::string& inner) {
    return key + (key.empty() || inner.empty() ? "" : ".") + inner;
  };
  for (NamedTensor& named : objects.tensors) {
    named.key = full_key(named.key);
    if (!named.storage.empty()) named.storage = full_key(named.storage);
    file.tensors.push_back(std::move(named));
  }
  for (SkippedItem& item : objects.skipped) file.skipped.push_back({full_key(item.key), item.reason, item.is_data});
  return true;
}

// Version 1, whose 64 KiB hold any shape. NumPy pads the header so that the data is aligned to 64 bytes.
std::string Header(const Tensor& tensor) {
  const std::string list = ShapeText(tensor.shape());
  std::string text =
      Format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", SizeOf(tensor.dtype()) == 1 ? '|' : '<',
             NumpyCode(tensor.dtype()).value(), list.substr(1, list.size() - 2), tensor.shape().size() == 1 ? "," : "");
  std::string header(kNpyMagic);
  text.append(63 - (header.size() + 4 + text.size()) % 64, ' ') += '\n';
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace

std::optional<DType> ParseNumpyCode(std::string_view code) {
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  // The codes that ml_dtypes gives to these two.
  if (code == "V2") return DType::kBFloat16;
  if (code == "f1") return DType::kFloat8E5M2;
  return std::nullopt;
}

std::string DescribeNumpyArray(std::string_view code) {
  return Format("an array of {} (dtype {})", ContentOf(code), Printable(code.substr(0, 20)));
}

std::optional<std::string_view> NumpyCode(DType dtype) {
  for (const auto& [code, known] : kCodes) {
    if (dtype == known) return code;
  }
  return std::nullopt;
}

NpyHeader ReadNpyHeader(const ByteRange& npy) {
  const ByteSource& source = *npy.source;
  std::array<char, kParsedBytes> buffer{};
  const std::string_view start(buffer.data(), std::min<uint64_t>(buffer.size(), npy.size_bytes));
  source.Read(npy.offset_bytes, start.size(), buffer.data());
  if (!start.starts_with(kNpyMagic)) FailDamaged(source, Format("no .npy array starts at byte {}", npy.offset_bytes));

  const auto version = static_cast<uint8_t>(buffer[6]);
  const size_t text_offset = version == 1 ? 10 : 12;
  const uint64_t text_bytes = version == 1 ? LoadUnaligned<uint16_t>(&buffer[8]) : LoadUnaligned<uint32_t>(&buffer[8]);
  if (text_offset + text_bytes > npy.size_bytes) {
    Fail("{}: truncated at byte {}, inside the .npy header; copy or write it again", source.name(),
         npy.offset_bytes + npy.size_bytes);
  }
  if (version < 1 || version > 3) {
    Fail("{}: has the unknown .npy version {}; save it in version 1, 2 or 3", source.name(), version);
  }
  NpyHeader header =
      HeaderParser(source, start.substr(text_offset, text_bytes), npy.offset_bytes + text_offset).Parse();
  header.size_bytes = text_offset + text_bytes;
  if (header.layout) header.layout->offset_bytes = header.size_bytes;
  return header;
}

void AddNpyArray(const ByteRange& npy, NpyHeader header, std::string key, Depth depth, TensorFile& file) {
  if (header.holds_objects && AddObjects(After(npy, header.size_bytes), key, depth, file)) return;
  if (!header.layout) {
    file.skipped.push_back({std::move(key), std::move(header.content)});
    return;
  }
  if (header.layout->dtype == DType::kBFloat16 && file.notes.empty()) {
    file.notes.emplace_back("NumPy dtype V2 is taken to be bfloat16, as ml_dtypes and JAX write it");
  }
  file.tensors.push_back({std::move(key), MakeTensorIn(npy, std::move(*header.layout))});
  file.SkipRest(After(npy, header.size_bytes + file.tensors.back().tensor->size_bytes()));
}

TensorFile ReadNpz(const ZipArchive& archive, Depth depth) {
  constexpr std::string_view kSuffix = ".npy";
  TensorFile file;
  for (const ZipMember& member : archive.members()) {
    if (member.name.ends_with(kSuffix)) {
      // Opened twice, so that the decoder that read a deflated header is not kept for every array.
      NpyHeader header = ReadNpyHeader(archive.Open(member));
      const std::string_view key = member.name.substr(0, member.name.size() - kSuffix.size());
      const ByteRange npy = header.holds_objects ? OpenPickle(archive, member) : archive.Open(member);
      AddNpyArray(npy, std::move(header), std::string(key), depth, file);
    } else if (!member.name.ends_with('/')) {
      file.skipped.push_back({std::string(member.name), "a zip member that is not a .npy file", false});
    }
  }
  return file;
}

DType WriteNpy(const Tensor& tensor, const Path& path) {
  // Borrowed, not owned: the view ends with this call.
  TensorPtr written(TensorPtr(), &tensor);
  if (!NumpyCode(tensor.dtype())) written = Widened(written);
  OutputFile out(path);
  out.Write(Header(*written));
  WriteElements(*written, out);
  out.Commit();
  return written->dtype();
}

}  // namespace opdiff
