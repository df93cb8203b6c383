#include "formats/tensors/mindspore.h"

#include <algorithm>
#include <unordered_set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/protobuf.h"
#include "formats/tensors/chunks.h"
#include "formats/text/unicode.h"
#include "formats/zip/deflate.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

constexpr std::string_view kCrcMark = "crc_num";
constexpr size_t kTrailerBytes = kCrcMark.size() + 10;
constexpr uint64_t kMaxNameBytes = 8 << 10;

// The entries of one name.
struct Parameter {
  std::string name;
  uint64_t offset_bytes = 0;
  bool is_map = false;
  Shape shape;
  std::string type;
  std::vector<ByteRange> slices;
};

std::string ShortText(const WireField& field) {
  if (field.content.size_bytes > kMaxNameBytes)
    FailDamaged(*field.whole.source, Format("the name at byte {} is too long", field.whole.offset_bytes));
  return field.Text();
}

void ReadTensorFields(const ByteRange& message, Parameter& entry) {
  ForEachField(message, [&](const WireField& field) {
    if (field.tag == 1) {
      if (entry.shape.size() > kMaxAxes || field.content.size_bytes > kMaxNameBytes)
        FailDamaged(*message.source, Format("the tensor at byte {} has too many axes", message.offset_bytes));
      field.AppendIntegers(entry.shape);
    }
    if (field.tag == 2) entry.type = ShortText(field);
    if (field.tag == 3 && field.delimited) entry.slices = {field.content};
  });
}

Parameter ReadEntry(const WireField& outer) {
  Parameter entry{.offset_bytes = outer.whole.offset_bytes};
  if (outer.tag == 1 && outer.delimited) {
    ForEachField(outer.content, [&](const WireField& field) {
      if (field.tag == 1) entry.name = ShortText(field);
      if (field.tag == 2 && field.delimited) ReadTensorFields(field.content, entry);
      entry.is_map = entry.is_map || field.tag == 3;
    });
  }
  if (entry.slices.empty() && !entry.is_map)
    FailDamaged(*outer.whole.source, Format("no parameter is at byte {}, where one belongs", entry.offset_bytes));
  return entry;
}

std::vector<Parameter> ReadParameters(const ByteRange& message) {
  std::vector<Parameter> parameters;
  std::unordered_set<std::string> names;
  ForEachField(message, [&](const WireField& field) {
    Parameter entry = ReadEntry(field);
    if (names.insert(entry.name).second) return parameters.push_back(std::move(entry));
    Parameter& last = parameters.back();
    if (last.name != entry.name || last.is_map != entry.is_map || last.type != entry.type ||
        last.shape != entry.shape) {
      FailDamaged(*message.source,
                  Format("{} appears again at byte {}", Printable(entry.name, 100), entry.offset_bytes));
    }
    last.slices.insert(last.slices.end(), entry.slices.begin(), entry.slices.end());
  });
  return parameters;
}

void CheckCrc(const ByteRange& message, std::string_view stated) {
  std::string block(std::min<uint64_t>(message.size_bytes, 256 << 10), '\0');
  uint32_t crc = 0;
  for (uint64_t done = 0; done < message.size_bytes; done += block.size()) {
    block.resize(std::min<uint64_t>(block.size(), message.size_bytes - done));
    message.source->Read(done, block.size(), block.data());
    crc = Crc32(block, crc);
  }
  if (crc != __builtin_bswap32(LoadUnaligned<uint32_t>(&stated[stated.size() - sizeof(crc)])))
    FailDamaged(*message.source, Format("its content does not match the CRC at byte {}", message.size_bytes));
}

// A text is saved as NumPy keeps it, in UTF-32.
std::string TextOf(const Parameter& parameter) {
  std::string text;
  for (const ByteRange& slice : parameter.slices) {
    if (text.size() + slice.size_bytes > kMaxHeaderBytes)
      FailDamaged(*slice.source, Format("the text at byte {} is too long", parameter.offset_bytes));
    for (ByteCursor cursor(slice); !cursor.AtEnd();)
      AppendUtf8(text, static_cast<char32_t>(std::min<uint64_t>(cursor.Little(4), 0x10FFFF)));
  }
  return text;
}

TensorPtr TensorOf(const Parameter& parameter, DType dtype) {
  const ByteSource& source = *parameter.slices[0].source;
  const size_t element_bytes = SizeOf(dtype);
  std::vector<Chunk> chunks;
  uint64_t size_bytes = 0;
  bool aligned = true;
  for (const ByteRange& slice : parameter.slices) {
    chunks.push_back({{static_cast<int64_t>(size_bytes / element_bytes)},
                      MakeTensorIn(slice, {dtype, {static_cast<int64_t>(slice.size_bytes / element_bytes)}})});
    size_bytes += slice.size_bytes;
    aligned = aligned && slice.size_bytes % element_bytes == 0;
  }
  // Older versions give a scalar the one size 0.
  const Shape shape = parameter.shape == Shape{0} && size_bytes > 0 ? Shape() : parameter.shape;
  const std::optional<uint64_t> elements = CountElements(shape);
  if (!aligned || elements != size_bytes / element_bytes) {
    FailDamaged(source, Format("{} at byte {} has {} bytes, which do not fit {} {}", Printable(parameter.name, 100),
                               parameter.offset_bytes, size_bytes, Name(dtype), ShapeText(shape)));
  }
  if (chunks.size() == 1) return MakeTensorIn(parameter.slices[0], {dtype, shape});
  return Reshaped(JoinChunks(source.name(), dtype, {static_cast<int64_t>(size_bytes / element_bytes)}, chunks), shape);
}

}  // namespace

bool LooksLikeMindSporeCheckpoint(const ByteSource& source) {
  if (source.FirstBytes(1) != "\n") return false;
  // The lengths tell it from other messages: a name and one more field fill the entry. The file may end before that.
  const ByteRange whole{{std::shared_ptr<const ByteSource>(), &source}, 0, source.size_bytes()};
  ByteCursor cursor(whole);
  try {
    cursor.Skip(1);
    const uint64_t entry_bytes = cursor.Varint();
    const uint64_t start = cursor.offset();
    if (cursor.Byte() != '\n') return false;
    cursor.Skip(cursor.Varint());
    const uint8_t key = cursor.Byte();
    const uint64_t value_bytes = cursor.Varint();
    return (key == 0x12 || key == 0x1a) && cursor.offset() - start + value_bytes == entry_bytes;
  } catch (const Error&) {
    return false;
  }
}

TensorFile ReadMindSporeCheckpoint(const std::shared_ptr<const ByteSource>& source, Depth depth) {
  ByteRange message = WholeOf(source);
  const uint64_t tail_bytes = std::min<uint64_t>(kTrailerBytes, message.size_bytes);
  const std::string tail = source->ReadString(message.size_bytes - tail_bytes, tail_bytes);
  const bool has_crc = tail.size() == kTrailerBytes && tail.starts_with(kCrcMark);
  if (has_crc) message.size_bytes -= kTrailerBytes;
  const std::vector<Parameter> parameters = ReadParameters(message);
  // MindSpore leaves maps out of its CRC.
  if (has_crc && std::ranges::none_of(parameters, &Parameter::is_map)) CheckCrc(message, tail);

  TensorFile file;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_map) {
      file.skipped.push_back({parameter.name, "a MapParameter"});
    } else if (parameter.type == "str") {
      if (depth == Depth::kEverything)
        file.tensors.push_back({.key = parameter.name, .text = TextOf(parameter), .sort = Sort::kString});
    } else if (const std::optional<DType> dtype = ParseDType(parameter.type)) {
      file.tensors.push_back({parameter.name, TensorOf(parameter, *dtype)});
    } else {
      file.skipped.push_back({parameter.name, "a tensor of the unsupported type " + Printable(parameter.type, 100)});
    }
  }
  return file;
}

}  // namespace opdiff
