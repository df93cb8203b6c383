#include "parts/saved.h"

#include "parts/codec.h"
#include "report/tensor_table.h"

// The numbers below are the format, whatever the names and the order in the structs and enums themselves. A new member
// takes a tag that its struct has never had, and the tag of a member that goes is never used again. A new enumerator
// goes at the end of its list, and one that goes leaves its position to the one that older parts should be read as.

#define OPDIFF_FIELDS(Struct, ...)                               \
  template <>                                                    \
  struct Fields<Struct> {                                        \
    static auto Of(auto& it) { return std::tuple(__VA_ARGS__); } \
  }

#define OPDIFF_ENUMERATORS(Enum, ...)      \
  template <>                              \
  constexpr auto kEnumerators<Enum> = [] { \
    using enum Enum;                       \
    return std::array{__VA_ARGS__};        \
  }()

namespace opdiff {
namespace codec {

OPDIFF_ENUMERATORS(Cause, kInputData, kWeight, kArgument, kKernel, kUndumpedCode, kRandomness, kShape, kTensor,
                   kTolerance, kReplica, kPrecision);
OPDIFF_ENUMERATORS(Pattern, kInput, kParameter, kNonFinite, kScale, kOffset, kTranspose, kPermutation, kRegion,
                   kOutliers, kPrecision, kOther);
OPDIFF_ENUMERATORS(Symptom, kNone, kOverflow, kNonFinite, kOtherSize, kFlatOrder, kAllZero, kOtherGeluForm,
                   kLoneArgument, kOnlyUntouched, kOtherStep, kNoGradient, kUnreduced, kReducedCopies, kWrongSum,
                   kBiasOnEachRank, kStrayWeight, kOtherScores, kOtherMask, kExtraGradient, kDrift, kFailsCheck,
                   kFirstNonFinite, kMisconverted);
OPDIFF_ENUMERATORS(State, kIdentical, kRounding, kFaulty, kInherited, kIgnored, kNotCompared, kTargetOnly, kGoldenOnly);
OPDIFF_ENUMERATORS(Reason, kNone, kReplayed, kSeenBefore, kZeroInTheory, kCloseCall, kAfterCloseCall, kPassing,
                   kAbsorbed, kUnwritten, kUnused, kOtherForm, kNoEffect, kByUser, kAfterIgnored, kTolerance, kPadding,
                   kInOptimizer, kOwnError);
OPDIFF_ENUMERATORS(Limit, kNone, kOwnType, kEdge, kKind, kRun, kGate, kWeight, kTraining, kTrial, kHealthyRun);
OPDIFF_ENUMERATORS(Reference, kFormula, kGolden, kWideKernel, kGoldenFormula);
OPDIFF_ENUMERATORS(PairReason, kNone, kName, kOrder, kOnlyTensor, kMapping, kStructure, kMoved, kForward, kOrigin,
                   kFused, kValues, kViews);
OPDIFF_ENUMERATORS(Detail, kStatistics, kChecksums, kElements);
OPDIFF_ENUMERATORS(DType, kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64, kFloat8E4M3FN,
                   kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ, kFloat8E8M0FNU, kHiFloat8, kFloat16, kBFloat16,
                   kFloat32, kFloat64, kComplex32, kComplex64, kComplex128);
OPDIFF_ENUMERATORS(Route, kAmongAll, kFromRoot, kToRoot, kSend, kReceive);
OPDIFF_ENUMERATORS(ReplicaKind, kWeight, kGradient, kCopied, kReduced);

OPDIFF_FIELDS(RunId, Tag<1>(it.step), Tag<2>(it.rank), Tag<3>(it.inputs));
OPDIFF_FIELDS(Invocation, Tag<1>(it.target), Tag<2>(it.golden), Tag<3>(it.options));
OPDIFF_FIELDS(Tolerance, Tag<1>(it.pattern), Tag<2>(it.relative_l2), Tag<3>(it.rtol), Tag<4>(it.atol),
              Tag<5>(it.cosine), Tag<6>(it.exact));
OPDIFF_FIELDS(Ranges::value_type, Tag<1>(it.first), Tag<2>(it.second));
OPDIFF_FIELDS(Job, Tag<1>(it.version), Tag<2>(it.invocation), Tag<3>(it.hints), Tag<4>(it.inputs), Tag<5>(it.parts),
              Tag<6>(it.node_local), Tag<7>(it.include), Tag<8>(it.ignore), Tag<9>(it.explain), Tag<10>(it.tolerances),
              Tag<11>(it.steps), Tag<12>(it.ranks));
OPDIFF_FIELDS(SeenSide::Entry, Tag<1>(it.run), Tag<2>(it.size_bytes));
OPDIFF_FIELDS(SeenSide, Tag<1>(it.path), Tag<2>(it.lists_steps), Tag<3>(it.runs));
OPDIFF_FIELDS(PartHead::Unit, Tag<1>(it.order), Tag<2>(it.run));
OPDIFF_FIELDS(PartHead, Tag<1>(it.job), Tag<2>(it.index), Tag<3>(it.files), Tag<4>(it.units), Tag<5>(it.unit_count),
              Tag<6>(it.gaps), Tag<7>(it.warnings), Tag<8>(it.all_ranks), Tag<9>(it.target), Tag<10>(it.golden));

OPDIFF_FIELDS(StateCell, Tag<1>(it.pair), Tag<2>(it.offset_bytes), Tag<3>(it.size_bytes));
OPDIFF_FIELDS(RunPage, Tag<1>(it.name), Tag<2>(it.blamed), Tag<3>(it.head), Tag<4>(it.operators));

OPDIFF_FIELDS(Replay, Tag<1>(it.error), Tag<2>(it.limit), Tag<3>(it.worst), Tag<4>(it.worst_limit), Tag<5>(it.variant),
              Tag<6>(it.verified), Tag<7>(it.on_golden_inputs), Tag<8>(it.reference));
OPDIFF_FIELDS(Frame, Tag<1>(it.text), Tag<2>(it.file), Tag<3>(it.line), Tag<4>(it.code));
OPDIFF_FIELDS(Place, Tag<1>(it.run), Tag<2>(it.op), Tag<3>(it.tensor));
// Only the conclusion fills in the fields that are not saved.
OPDIFF_FIELDS(PortDetails, Tag<1>(it.view), Tag<2>(it.golden_site), Tag<3>(it.text), Tag<4>(it.position),
              Tag<5>(it.wrong_tokens), Tag<6>(it.tokens), Tag<7>(it.heads), Tag<8>(it.is_plain), Tag<9>(it.reads));
OPDIFF_FIELDS(Finding, Tag<1>(it.run), Tag<2>(it.op), Tag<3>(it.op_type), Tag<4>(it.module), Tag<5>(it.golden_ops),
              Tag<6>(it.tensor), Tag<7>(it.label), Tag<8>(it.seen_at), Tag<9>(it.cause), Tag<10>(it.pattern),
              Tag<11>(it.particulars), Tag<12>(it.shards), Tag<13>(it.differences), Tag<14>(it.unchecked),
              Tag<15>(it.error), Tag<16>(it.expected_error), Tag<17>(it.input_error), Tag<18>(it.inputs_inherit),
              Tag<19>(it.replay), Tag<20>(it.from_statistics), Tag<21>(it.communicates), Tag<22>(it.in_graph),
              Tag<24>(it.call_site), Tag<25>(it.has_calls), Tag<26>(it.places), Tag<27>(it.pair),
              Tag<28>(it.module_path), Tag<29>(it.symptom), Tag<30>(it.at_input), Tag<31>(it.at_gradient),
              Tag<32>(it.port), Tag<33>(it.view), Unsaved(it.others));
OPDIFF_FIELDS(Counts, Tag<1>(it.compared), Tag<2>(it.not_compared), Tag<3>(it.ignored), Tag<4>(it.target_only),
              Tag<5>(it.golden_only));
OPDIFF_FIELDS(Assessment, Tag<1>(it.expected_error), Tag<2>(it.state), Tag<3>(it.reason), Tag<4>(it.limit),
              Unsaved(it.edge));
OPDIFF_FIELDS(Explained::Line, Tag<1>(it.label), Tag<2>(it.assessment), Tag<3>(it.error), Tag<4>(it.replay),
              Tag<5>(it.skip_reason), Tag<6>(it.layout), Tag<7>(it.edge));
OPDIFF_FIELDS(Explained, Tag<1>(it.run), Tag<2>(it.op), Tag<3>(it.in_target), Tag<4>(it.pairing), Tag<5>(it.golden_ops),
              Tag<6>(it.lines));
OPDIFF_FIELDS(RankLayout, Tag<1>(it.golden), Tag<2>(it.stated), Tag<3>(it.tensor), Tag<4>(it.pipeline), Tag<5>(it.data),
              Tag<6>(it.micro_batches), Tag<7>(it.replicas), Tag<8>(it.slices), Tag<9>(it.sums), Tag<10>(it.notes));
OPDIFF_FIELDS(OutputQuality, Tag<1>(it.name), Tag<2>(it.error), Tag<3>(it.agreeing), Tag<4>(it.rows), Tag<5>(it.exact),
              Tag<6>(it.elements), Tag<7>(it.typical_row_error), Tag<8>(it.divergence_sum));
OPDIFF_FIELDS(LayerCost, Tag<1>(it.op), Tag<2>(it.precision), Tag<3>(it.error), Unsaved(it.output_error),
              Unsaved(it.remaining_error));
// The rest comes from running models, which no part does.
OPDIFF_FIELDS(ModelQuality, Tag<1>(it.outputs), Tag<2>(it.costliest), Unsaved(it.keep_wide), Unsaved(it.seed),
              Unsaved(it.notes));
OPDIFF_FIELDS(Result, Tag<1>(it.counts), Tag<2>(it.findings), Tag<3>(it.gaps), Tag<4>(it.warnings),
              Tag<5>(it.explained), Tag<6>(it.unexplained), Tag<7>(it.layouts), Tag<8>(it.runs), Tag<9>(it.operators),
              Tag<10>(it.inheriting), Tag<11>(it.loose), Tag<12>(it.identical), Tag<13>(it.basis),
              Tag<14>(it.precision), Tag<15>(it.quantized), Tag<16>(it.largest_error), Tag<17>(it.largest_error_tensor),
              Tag<18>(it.models), Tag<19>(it.pairs), Unsaved(it.verdict), Unsaved(it.rank_map), Unsaved(it.revisions),
              Unsaved(it.by_tolerance), Unsaved(it.checked));

OPDIFF_FIELDS(Channel, Tag<1>(it.api), Tag<2>(it.route), Tag<3>(it.group), Tag<4>(it.peer));
OPDIFF_FIELDS(Exchange, Tag<1>(it.op), Tag<2>(it.name), Tag<3>(it.channel), Tag<4>(it.sent_error), Tag<5>(it.sent));
OPDIFF_FIELDS(FindingSite, Tag<1>(it.hash), Tag<2>(it.pair), Tag<3>(it.op), Tag<4>(it.output), Tag<5>(it.floats),
              Tag<6>(it.provisional));
OPDIFF_FIELDS(Occurrence, Tag<1>(it.hash), Tag<2>(it.op), Tag<3>(it.error), Tag<4>(it.output), Tag<5>(it.leaves),
              Tag<6>(it.state));
OPDIFF_FIELDS(Replica, Tag<1>(it.key), Tag<2>(it.op), Tag<3>(it.pair), Tag<4>(it.name), Tag<5>(it.checksum),
              Tag<6>(it.norm), Tag<7>(it.high), Tag<8>(it.low), Tag<9>(it.error), Tag<10>(it.rounding),
              Tag<11>(it.kind), Tag<12>(it.state), Tag<13>(it.module));
OPDIFF_FIELDS(Cell, Tag<1>(it.error), Tag<2>(it.state));
OPDIFF_FIELDS(RankTrace, Tag<1>(it.run), Tag<2>(it.ops), Tag<3>(it.from_statistics), Tag<4>(it.program),
              Tag<5>(it.data), Tag<6>(it.weights), Tag<7>(it.names), Tag<8>(it.channels), Tag<9>(it.exchanges),
              Tag<10>(it.sites), Tag<11>(it.occurrences), Tag<12>(it.replicas), Tag<13>(it.cells),
              Tag<14>(it.weights_left_out), Unsaved(it.alone));

OPDIFF_FIELDS(HintUse::Entry, Tag<1>(it.line), Tag<2>(it.used), Tag<3>(it.complaint));
OPDIFF_FIELDS(HintUse::Listing, Tag<1>(it.path), Tag<2>(it.entries));
OPDIFF_FIELDS(HintUse, Tag<1>(it.warnings), Tag<2>(it.listings));
OPDIFF_FIELDS(UnitRecord, Tag<1>(it.share), Tag<2>(it.run), Tag<3>(it.matched), Tag<4>(it.hints), Tag<5>(it.trace));

}  // namespace codec

template <typename Struct>
std::string Encode(const Struct& value) {
  std::string bytes;
  protozero::pbf_writer frame(bytes);
  codec::Put(frame, codec::kContentTag, value);
  return bytes;
}

template <typename Struct>
std::optional<Struct> Decode(std::string_view bytes, uint64_t allowance_bytes) try {
  Struct value;
  protozero::pbf_reader frame(bytes.data(), bytes.size());
  codec::Decoder(allowance_bytes).Get(codec::Decoder::Next(frame, codec::kContentTag), value);
  return frame ? std::nullopt : std::optional(std::move(value));
} catch (const protozero::exception&) {
  return std::nullopt;
}

template std::string Encode(const Job&);
template std::string Encode(const PartHead&);
template std::string Encode(const RunPage&);
template std::string Encode(const std::vector<StateCell>&);
template std::optional<std::vector<StateCell>> Decode(std::string_view, uint64_t);
template std::string Encode(const UnitRecord&);
template std::optional<PartHead> Decode(std::string_view, uint64_t);
template std::optional<RunPage> Decode(std::string_view, uint64_t);
template std::optional<UnitRecord> Decode(std::string_view, uint64_t);

}  // namespace opdiff
