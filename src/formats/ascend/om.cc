// An .om file is a header of 256 bytes and one or more models. Each is a table of partitions followed by the
// partitions, one of which is a protobuf ModelDef. The others hold weights and kernels, and are never read.
//
// An .om2 file is a zip archive. It holds each ModelDef as JSON, in ROOT/data/model_N/debug/ge_visual_*.json.
#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/ascend/graph.h"
#include "formats/protobuf.h"
#include "formats/zip/zip.h"

namespace opdiff::ascend {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr uint64_t kHeaderBytes = 256;
constexpr uint32_t kMostPartitions = 256;
constexpr uint64_t kMostGraphBytes = uint64_t{2} << 30;  // Protobuf's own limit.

// Repeated numbers may be packed or not.
void AppendIntegers(pbf_reader& message, std::vector<int64_t>& out) {
  if (message.wire_type() == pbf_wire_type::varint) return out.push_back(message.get_int64());
  for (const int64_t number : message.get_packed_int64()) out.push_back(number);
}

// Reads a message whose first field is a list of integers.
void AppendList(pbf_reader message, std::vector<int64_t>& out) {
  ForEachField(message, [&](uint32_t key, pbf_reader& field) {
    if (key == Nested(1) || key == Varint(1)) AppendIntegers(field, out);
  });
}

std::string DTypeName(int64_t number) {
  constexpr std::string_view kNames[] = {"UNDEFINED", "FLOAT", "FLOAT16", "INT8",   "UINT8", "INT16", "UINT16",
                                         "INT32",     "INT64", "UINT32",  "UINT64", "BOOL",  "DOUBLE"};
  if (number >= 0 && number < std::ssize(kNames)) return Format("DT_{}", kNames[number]);
  return number == 27 ? "DT_BF16" : Format("DT_{}", number);
}

class ModelDefParser {
 public:
  explicit ModelDefParser(const std::string& file) : file_(file) {}

  CompiledModel Parse(const std::string& bytes) {
    most_expanded_bytes_ = std::min(kMostGraphBytes, kMaxRepeatedBytes.Of(bytes.size()));
    CompiledModel model;
    std::vector<pbf_reader> graphs;
    ForEachField(pbf_reader(bytes), [&](uint32_t key, pbf_reader& field) {
      if (key == Nested(1)) model.name = field.get_string();
      if (key == Nested(7)) graphs.push_back(field.get_message());
      if (key == Nested(11)) model.attributes.items.push_back(ParseEntry(field.get_message(), 0));
    });
    // The tables may follow the graphs that use them.
    for (const auto& [table, key] : {std::pair(&keys_, "attr_name_enum"), std::pair(&texts_, "attr_value_enum"),
                                     std::pair(&holds_text_, "attrs_use_string_value")}) {
      if (const Attribute* found = model.attributes.Find(key)) *table = *found;
    }
    for (const pbf_reader& graph : graphs) model.graphs.push_back(ParseGraph(graph));
    return model;
  }

 private:
  Graph ParseGraph(pbf_reader message) {
    Graph graph;
    ForEachField(message, [&](uint32_t key, pbf_reader& field) {
      if (key == Nested(1)) graph.name = field.get_string();
      if (key == Nested(6)) graph.ops.push_back(ParseOp(field.get_message()));
    });
    return graph;
  }

  GraphOp ParseOp(pbf_reader message) {
    GraphOp op;
    ForEachField(message, [&](uint32_t key, pbf_reader& field) {
      if (key == Nested(1)) op.name = field.get_string();
      if (key == Nested(2)) op.type = field.get_string();
      if (key == Nested(5)) op.inputs.push_back(field.get_string());
      if (key == Nested(10)) op.attributes.items.push_back(ParseEntry(field.get_message(), 0));
      if (key == Varint(21)) op.id = field.get_int64();
      if (key == Nested(33)) op.input_descriptors.push_back(ParseDescriptor(field.get_message()));
      if (key == Nested(34)) op.output_descriptors.push_back(ParseDescriptor(field.get_message()));
      if (key == Nested(35)) op.subgraphs.push_back(field.get_string());
    });
    return op;
  }

  TensorDescriptor ParseDescriptor(pbf_reader message) {
    TensorDescriptor descriptor;
    ForEachField(message, [&](uint32_t key, pbf_reader& field) {
      if (key == Varint(2)) descriptor.dtype = DTypeName(field.get_int64());
      if (key == Nested(3)) AppendList(field.get_message(), descriptor.shape);
      if (key == Nested(4)) descriptor.layout = field.get_string();
      if (key == Nested(5)) descriptor.attributes.items.push_back(ParseEntry(field.get_message(), 0));
    });
    return descriptor;
  }

  Attribute ParseEntry(pbf_reader message, size_t depth) {
    if (depth > kMaxNesting) Damaged("its attributes nest too deeply");
    Attribute attribute;
    pbf_reader value;
    ForEachField(message, [&](uint32_t key, pbf_reader& field) {
      if (key == Nested(1)) attribute.key = field.get_string();
      if (key == Nested(2)) ParseValue(value = field.get_message(), depth, attribute);
    });
    if (attribute.key.starts_with('\0')) Expand(attribute);
    if (attribute.key == "shape_range") ParseRanges(value, attribute);
    return attribute;
  }

  // This list of pairs is kept as one list, of the least and the most size of each axis in turn.
  static void ParseRanges(pbf_reader value, Attribute& attribute) {
    while (value.next(14, pbf_wire_type::length_delimited)) {
      attribute.is_list = true;
      for (pbf_reader pairs = value.get_message(); pairs.next(1, pbf_wire_type::length_delimited);) {
        AppendList(pairs.get_message(), attribute.integers);
      }
    }
  }

  // A value and a list number their texts, integers and bools alike.
  void ParseValue(pbf_reader message, size_t depth, Attribute& attribute) {
    while (message.next()) {
      const uint32_t field = message.tag_and_type();
      if (field == Nested(1) && !attribute.is_list) {
        attribute.is_list = true;
        ParseValue(message.get_message(), depth, attribute);
      } else if (field == Nested(2)) {
        attribute.texts.push_back(message.get_string());
      } else if (field == Varint(3) || field == Nested(3) || field == Varint(5) || field == Nested(5)) {
        attribute.is_bool = message.tag() == 5;
        AppendIntegers(message, attribute.integers);
      } else if (field == Nested(10) && !attribute.is_list) {
        for (pbf_reader members = message.get_message(); members.next(2, pbf_wire_type::length_delimited);) {
          attribute.members.items.push_back(ParseEntry(members.get_message(), depth + 1));
        }
      } else {
        message.skip();
      }
    }
  }

  // CANN 8 writes a key as a NUL and an index in base 127, and a text as an index too.
  void Expand(Attribute& attribute) {
    uint64_t index = 0;
    for (size_t digit = attribute.key.size() - 1; digit > 0 && index < keys_.texts.size(); --digit) {
      index = index * 127 + static_cast<uint8_t>(attribute.key[digit] - 1);
    }
    if (index >= keys_.texts.size()) Damaged("a compressed attribute has no name");
    attribute.key = Spend(keys_.texts[index]);
    if (index >= holds_text_.integers.size() || holds_text_.integers[index] == 0) return;
    for (const int64_t text : attribute.integers) {
      if (text < 0 || text >= std::ssize(texts_.texts)) Damaged("a compressed attribute has no value");
      attribute.texts.push_back(Spend(texts_.texts[static_cast<size_t>(text)]));
    }
    attribute.integers.clear();
  }

  // A byte can stand for a text of any length.
  const std::string& Spend(const std::string& text) {
    expanded_bytes_ += text.size();
    if (expanded_bytes_ > most_expanded_bytes_) Damaged("its compressed attributes expand beyond any real graph's");
    return text;
  }

  [[noreturn]] void Damaged(std::string_view what) const {
    Fail("{}: {}; the file is damaged, so copy it again", file_, what);
  }

  const std::string& file_;
  Attribute keys_;
  Attribute texts_;
  Attribute holds_text_;
  uint64_t expanded_bytes_ = 0;
  uint64_t most_expanded_bytes_ = 0;
};

struct Extent {
  uint64_t offset_bytes;
  uint64_t size_bytes;
};

// The ModelDef of each model, if tables whose numbers have `word` bytes account for the whole file. Nothing else
// tells the 32-bit form from the 64-bit one.
std::optional<std::vector<Extent>> FindGraphs(const ByteSource& file, uint32_t models, uint64_t word) {
  std::vector<Extent> graphs;
  uint64_t at = kHeaderBytes;
  const auto number = [&](uint64_t offset, uint64_t size) {
    uint64_t value = 0;
    file.Read(offset, size, &value);
    return value;
  };
  for (; models > 0; --models) {
    if (file.size_bytes() - at < word) return std::nullopt;
    const uint64_t count = number(at, 4);
    const uint64_t start = at + word + 3 * word * count;
    if (count == 0 || count > kMostPartitions || start > file.size_bytes()) return std::nullopt;
    uint64_t end = start;
    for (uint64_t entry = at + word; entry < start; entry += 3 * word) {
      const uint64_t offset = number(entry + word, word);
      const uint64_t size = number(entry + 2 * word, word);
      if (size > file.size_bytes() - end || offset > file.size_bytes() - start - size) return std::nullopt;
      end += size;
      if (number(entry, 4) == 0) graphs.push_back({start + offset, size});
    }
    at = end;
  }
  return at == file.size_bytes() ? std::optional(graphs) : std::nullopt;
}

std::vector<Extent> ReadTables(const ByteSource& file) {
  const std::string header = file.FirstBytes(kHeaderBytes);
  if (header.starts_with("PICO")) {
    Fail("{}: is a PICO model for a camera chip, which we do not read; give an .om that atc built", file.name());
  }
  if (header.size() < kHeaderBytes) Fail("{}: ends within its header; copy it again", file.name());
  if (header[80] == 1) Fail("{}: is encrypted; build the model again without encryption", file.name());
  const bool counts_models = LoadUnaligned<uint32_t>(&header[8]) >= 0x20000000;
  const uint32_t models = counts_models ? std::max(1U, LoadUnaligned<uint32_t>(&header[156])) : 1;
  for (const uint64_t word : {4, 8}) {
    if (std::optional<std::vector<Extent>> graphs = FindGraphs(file, models, word)) return *graphs;
  }
  const uint64_t short_length = LoadUnaligned<uint32_t>(&header[76]);
  const uint64_t length = short_length != 0 ? short_length : LoadUnaligned<uint64_t>(&header[184]);
  if (length > file.size_bytes() - kHeaderBytes) {
    Fail("{}: is cut short: it has {} bytes after its header, which promises {}; copy it again", file.name(),
         file.size_bytes() - kHeaderBytes, length);
  }
  Fail("{}: its partitions do not add up to its length; copy it again, or give the JSON that atc --mode=1 writes",
       file.name());
}

std::vector<CompiledModel> ReadPartitions(const ByteSource& file) {
  std::vector<CompiledModel> models;
  for (const Extent& extent : ReadTables(file)) {
    try {
      if (extent.size_bytes > kMostGraphBytes) throw protozero::invalid_length_exception();
      models.push_back(ModelDefParser(file.name()).Parse(file.ReadString(extent.offset_bytes, extent.size_bytes)));
    } catch (const protozero::exception&) {
      Fail("{}: its graph, at byte {}, is not valid protobuf; the file is damaged, so copy it again", file.name(),
           extent.offset_bytes);
    }
  }
  return models;
}

// Tensor files are zip archives too, so the name must say that it is a model.
bool LooksLikeOm2(const ByteSource& file) {
  return (file.name().ends_with(".om2") || file.name().ends_with(".om")) && file.FirstBytes(2) == "PK";
}

std::vector<CompiledModel> ReadArchive(const ByteSource& file) {
  const ZipArchive archive({&file, [](const ByteSource*) {}});
  std::vector<ZipMember> graphs = archive.members();
  std::erase_if(graphs, [](const ZipMember& member) {
    return !Contains(member.name, "/debug/ge_visual_") || !member.name.ends_with(".json");
  });
  if (graphs.empty()) {
    Fail(
        "{}: is an archive without the graph of an .om2 model, debug/ge_visual_*.json; build the model again, with a "
        "newer atc or without --mode=7",
        file.name());
  }
  std::ranges::sort(graphs, NaturalLess, &ZipMember::name);
  std::vector<CompiledModel> models;
  for (const ZipMember& member : graphs) {
    const ByteRange json = archive.Open(member);
    models.push_back(ReadGraphJson(*json.source, json.offset_bytes, json.size_bytes));
  }
  return models;
}

}  // namespace

bool LooksLikeOm(const ByteSource& source) {
  const std::string magic = source.FirstBytes(4);
  return magic == "IMOD" || magic == "PICO" || LooksLikeOm2(source);
}

CompiledModel ReadOm(const ByteSource& file) {
  CompiledModel whole;
  std::set<std::string> names;
  for (CompiledModel& model : LooksLikeOm2(file) ? ReadArchive(file) : ReadPartitions(file)) {
    if (whole.graphs.empty()) whole = {.name = std::move(model.name), .attributes = std::move(model.attributes)};
    // The root model may hold the graphs of the later ones too.
    std::erase_if(model.graphs, [&](const Graph& graph) { return names.contains(graph.name); });
    for (Graph& graph : model.graphs) {
      names.insert(graph.name);
      whole.graphs.push_back(std::move(graph));
    }
  }
  return whole;
}

}  // namespace opdiff::ascend
