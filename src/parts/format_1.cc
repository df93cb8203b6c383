#include "parts/format_1.h"

#include "base/text.h"
#include "judge/ranks/trace.h"
#include "parts/codec.h"
#include "run/operators.h"

// Format 1 saved structs by position. A struct is the count of its fields and then each field. A text or list is its
// length and then its items. An optional is 0, or 1 and the value. Numbers are as in protobuf, without a key.
//
// Format 2 took those positions, from 1, for its tags, and kept the numbers of the enumerators. So frames are turned
// from bytes into bytes, without today's structs. Its description of format 1 never changes.
namespace opdiff {
namespace {

using Writer = protozero::pbf_writer;

// What is left of a frame.
struct Input {
  const char* at;
  const char* end;
  const std::string& written;
  uint64_t allowance_bytes;

  uint64_t left_bytes() const { return end - at; }

  uint64_t Count(uint64_t most = UINT64_MAX) {
    const uint64_t count = protozero::decode_varint(&at, end);
    if (count > most || written.size() > allowance_bytes) throw codec::Malformed();
    return count;
  }

  std::string_view Take(uint64_t size_bytes) {
    if (size_bytes > left_bytes()) throw codec::Malformed();
    return {std::exchange(at, at + size_bytes), size_bytes};
  }

  std::string_view Text() { return Take(Count()); }
};

// Each type of format 1 is a function that copies one value to a field of format 2.
using Type = void (*)(Input& in, Writer& out, uint32_t tag);

// This serves integers and flags, whose ranges the reader of format 2 checks.
void Number(Input& in, Writer& out, uint32_t tag) { out.add_uint64(tag, in.Count()); }
void Float(Input& in, Writer& out, uint32_t tag) { out.add_float(tag, LoadUnaligned<float>(in.Take(4).data())); }
void Double(Input& in, Writer& out, uint32_t tag) { out.add_double(tag, LoadUnaligned<double>(in.Take(8).data())); }

void Text(Input& in, Writer& out, uint32_t tag) {
  const std::string_view text = in.Text();
  out.add_string(tag, text.data(), text.size());
}

template <uint64_t kEnumerators>
void Enum(Input& in, Writer& out, uint32_t tag) {
  out.add_uint64(tag, in.Count(kEnumerators - 1));
}

template <Type kItem>
void Optional(Input& in, Writer& out, uint32_t tag) {
  if (in.Count(1) == 1) kItem(in, out, tag);
}

template <Type kItem>
void List(Input& in, Writer& out, uint32_t tag) {
  Writer list(out, tag);
  const uint64_t length = in.Count(in.left_bytes());
  list.add_uint64(codec::kLengthTag, length);
  for (uint64_t i = 0; i < length; ++i) kItem(in, list, codec::kItemTag);
}

// Its two ends have no count before them.
void Range(Input& in, Writer& out, uint32_t tag) {
  Writer range(out, tag);
  Number(in, range, 1);
  Number(in, range, 2);
}

template <Type... kFields>
void CopyFields(Input& in, Writer& message) {
  if (in.Count() != sizeof...(kFields)) throw codec::Malformed();
  uint32_t tag = 0;
  (kFields(in, message, ++tag), ...);
}

template <Type... kFields>
void Struct(Input& in, Writer& out, uint32_t tag) {
  Writer message(out, tag);
  CopyFields<kFields...>(in, message);
}

constexpr Type kTexts = List<Text>;
constexpr Type kCause = Enum<10>;
constexpr Type kPattern = Enum<11>;
constexpr Type kState = Enum<8>;
constexpr Type kReason = Enum<15>;
constexpr Type kPairReason = Enum<11>;
constexpr Type kDetail = Enum<3>;
constexpr Type kDType = Enum<22>;
constexpr Type kRoute = Enum<5>;
constexpr Type kReplicaKind = Enum<4>;

// The name of each field stands beside its tag in saved.cc, for as long as it is in use.
constexpr Type kRunId = Struct<Optional<Number>, Optional<Number>, Text>;
constexpr Type kInvocation = Struct<Text, Text, List<kTexts>>;
constexpr Type kTolerance =
    Struct<Text, Optional<Double>, Optional<Double>, Optional<Double>, Optional<Double>, Number>;
constexpr Type kJob = Struct<Text, kInvocation, Number, Number, Number, Number, kTexts, kTexts, kTexts,
                             List<kTolerance>, List<Range>, List<Range>>;
constexpr Type kSeenRun = Struct<kRunId, Number>;
constexpr Type kSeenSide = Struct<Text, Number, List<kSeenRun>>;
constexpr Type kUnit = Struct<Number, kRunId>;
constexpr Type kPartHead =
    Struct<kJob, Number, Number, List<kUnit>, Number, kTexts, kTexts, List<Number>, kSeenSide, kSeenSide>;

constexpr Type kRunPage = Struct<Text, kTexts, Text, kTexts>;

constexpr Type kReplay = Struct<Double, Double, Double, Double, Number, Number, Number>;
constexpr Type kFrame = Struct<Text, Text, Number, Text>;
constexpr Type kPlace = Struct<kRunId, Text, Text>;

// Format 1 told a finding's symptom only in words. Each row has the tag of a text, those words, and the symptom's
// number.
constexpr std::tuple<uint32_t, std::string_view, uint64_t> kSymptoms[] = {{12, "only its own term", 11},
                                                                          {12, "adds up copies", 12},
                                                                          {12, "is not the sum", 13},
                                                                          {12, "adds the whole bias", 14},
                                                                          {12, "hold different values", 15},
                                                                          {11, "overflows float16", 1},
                                                                          {11, "NaN", 2},
                                                                          {11, "has shape", 3},
                                                                          {11, "every element is zero", 5},
                                                                          {11, "another form of GELU", 6}};

// The fields from tag 28 on are new, and follow from the texts.
void Finding(Input& in, Writer& out, uint32_t tag) {
  Writer message(out, tag);
  const size_t start = in.written.size();
  CopyFields<kRunId, Text, Text, Text, kTexts, Text, Text, Text, kCause, kPattern, Text, Text, kTexts, kTexts, Double,
             Double, Double, Number, Optional<kReplay>, Number, Number, Number, Number, Optional<kFrame>, Number,
             List<kPlace>, Number>(in, message);
  const std::string copied = in.written.substr(start);
  const auto text = [&](uint32_t field) {
    protozero::pbf_reader reader(copied);
    return codec::Decoder::Next(reader, field).get_string();
  };
  const std::string op = text(2);
  const std::string label = text(7);
  if (const bool is_module = !text(4).empty(); is_module) codec::Put(message, 28, ModulePath(ParseEntryName(op)));
  const auto* symptom = std::ranges::find_if(
      kSymptoms, [&](const auto& row) { return Contains(text(std::get<0>(row)), std::get<1>(row)); });
  if (symptom != std::end(kSymptoms)) message.add_uint64(29, std::get<2>(*symptom));
  message.add_bool(30, text(8).empty() && label.starts_with("input"));
  message.add_bool(31, label.starts_with("gradient"));
}

constexpr Type kCounts = Struct<Number, Number, Number, Number, Number>;
constexpr Type kAssessment = Struct<Double, kState, kReason>;
constexpr Type kLine = Struct<Text, kAssessment, Double, Optional<kReplay>, Text, Text>;
constexpr Type kExplained = Struct<kRunId, Text, Number, kPairReason, kTexts, List<kLine>>;
constexpr Type kRankLayout = Struct<Number, Number, Number, Number, Number, Number, Number, Number, Number, kTexts>;
constexpr Type kResult =
    Struct<kCounts, List<Finding>, kTexts, kTexts, List<kExplained>, Number, List<kRankLayout>, Number, Number, Number,
           Number, Number, kDetail, Optional<kDType>, Number, Double, Text>;

constexpr Type kChannel = Struct<Text, kRoute, List<Number>, Number>;
constexpr Type kExchange = Struct<Number, Number, Number, Float, kState>;
constexpr Type kSymptom = Struct<Number, Number, Number, Number, Number, Number>;
constexpr Type kSighting = Struct<Number, Number, Float, Number, Number, kState>;
constexpr Type kReplica =
    Struct<Number, Number, Number, Number, Number, Float, Float, Float, Float, Float, kReplicaKind, kState>;
constexpr Type kCell = Struct<Float, kState>;
constexpr Type kRankTrace = Struct<kRunId, Number, Number, Number, Number, Number, Text, List<kChannel>,
                                   List<kExchange>, List<kSymptom>, List<kSighting>, List<kReplica>, List<kCell>>;

constexpr Type kHintEntry = Struct<Number, Number, Text>;
constexpr Type kHintListing = Struct<Text, List<kHintEntry>>;
constexpr Type kHintUse = Struct<kTexts, List<kHintListing>>;
constexpr Type kUnitRecord = Struct<kResult, kRunId, kTexts, kHintUse, Optional<kRankTrace>>;

}  // namespace

std::vector<StateCell> StateCellsOfFormat1(std::string_view rows, const UnitRecord& record) {
  constexpr size_t kTensorColumn = 3;
  constexpr size_t kStateColumn = 6;
  std::map<std::string, uint32_t, std::less<>> pairs;  // By the cell of the tensor.
  for (const auto& finding : record.share.findings) pairs[CsvRows::Encode(finding.tensor)] = finding.pair;
  if (record.trace) {
    const std::vector<Replica>& replicas = record.trace->replicas;
    NameList::ForEach(record.trace->names, [&](uint32_t index, const std::string& name) {
      const auto replica = std::ranges::lower_bound(replicas, index, {}, &Replica::name);
      if (replica != replicas.end() && replica->name == index) pairs[CsvRows::Encode(name)] = replica->pair;
    });
  }
  std::vector<StateCell> cells;
  auto found = pairs.end();
  for (size_t start = 0, end = 0, column = 0; start < rows.size(); start = ++end) {
    for (bool quoted = false; end < rows.size() && (quoted || (rows[end] != ',' && rows[end] != '\n')); ++end)
      quoted = quoted != (rows[end] == '"');
    if (column == kTensorColumn) found = pairs.find(rows.substr(start, end - start));
    if (column == kStateColumn && found != pairs.end())
      cells.push_back({found->second, start, static_cast<uint32_t>(end - start)});
    column = rows.substr(end).starts_with(',') ? column + 1 : 0;
  }
  std::ranges::sort(cells, {}, &StateCell::pair);
  return cells;
}

std::optional<std::string> FromFormat1(FrameKind kind, std::string_view bytes, uint64_t allowance_bytes) try {
  std::string written;
  Writer frame(written);
  Input in{bytes.data(), bytes.data() + bytes.size(), written, allowance_bytes};
  const Type type = kind == FrameKind::kHead ? kPartHead : kind == FrameKind::kPage ? kRunPage : kUnitRecord;
  type(in, frame, codec::kContentTag);
  return in.left_bytes() == 0 ? std::optional(std::move(written)) : std::nullopt;
} catch (const protozero::exception&) {
  return std::nullopt;
}

}  // namespace opdiff
