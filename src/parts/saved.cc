#include "parts/saved.h"

#include "parts/codec.h"

// The lists below are the format, whatever the order of the members in their structs. Add a new field at the END of its
// list and a new enumerator at the end of its enum, and raise kFormat: then older parts can still be read.

#define OPDIFF_BARE(...) __VA_ARGS__
#define OPDIFF_SCAN4(...) OPDIFF_BARE(OPDIFF_BARE(OPDIFF_BARE(OPDIFF_BARE(__VA_ARGS__))))
#define OPDIFF_SCAN16(...) OPDIFF_SCAN4(OPDIFF_SCAN4(OPDIFF_SCAN4(OPDIFF_SCAN4(__VA_ARGS__))))
#define OPDIFF_SCAN48(...) OPDIFF_SCAN16(OPDIFF_SCAN16(OPDIFF_SCAN16(__VA_ARGS__)))
#define OPDIFF_PARENTHESES ()
#define OPDIFF_AGAIN() OPDIFF_MEMBERS
#define OPDIFF_MEMBERS(first, ...) value.first __VA_OPT__(, OPDIFF_AGAIN OPDIFF_PARENTHESES(__VA_ARGS__))

// The fields that are saved, in parentheses, and then any that are not. The binding fails to compile if the struct has
// a member that is in neither list.
#define OPDIFF_SAVED(Struct, saved, ...)                                             \
  template <>                                                                        \
  struct codec::Fields<Struct> {                                                     \
    static auto Of(auto& value) {                                                    \
      [[maybe_unused]] auto& [OPDIFF_BARE saved __VA_OPT__(, ) __VA_ARGS__] = value; \
      return std::tie(OPDIFF_SCAN48(OPDIFF_MEMBERS saved));                          \
    }                                                                                \
  }

namespace opdiff {

OPDIFF_SAVED(RunId, (step, rank, inputs));
OPDIFF_SAVED(Invocation, (target, golden, options));
OPDIFF_SAVED(Tolerance, (pattern, relative_l2, rtol, atol, cosine, exact));
OPDIFF_SAVED(Job, (version, invocation, hints, inputs, parts, node_local, include, ignore, explain, tolerances, steps,
                   ranks));
OPDIFF_SAVED(SeenSide::Entry, (run, size_bytes));
OPDIFF_SAVED(SeenSide, (path, lists_steps, runs));
OPDIFF_SAVED(PartHead::Unit, (order, run));
OPDIFF_SAVED(PartHead, (job, index, files, units, unit_count, gaps, warnings, all_ranks, target, golden));

OPDIFF_SAVED(RunPage, (name, blamed, head, operators));

OPDIFF_SAVED(Replay, (error, limit, worst, worst_limit, variant, verified, on_golden_inputs));
OPDIFF_SAVED(Frame, (text, file, line, code));
OPDIFF_SAVED(Place, (run, op, tensor));
// Only the conclusion fills in the fields that are not saved.
OPDIFF_SAVED(Finding,
             (run, op, op_type, module, golden_ops, tensor, label, seen_at, cause, pattern, particulars, shards,
              differences, unchecked, error, expected_error, input_error, inputs_inherit, replay, from_statistics,
              communicates, in_graph, overflows, call_site, has_calls, places, pair, module_path),
             others);
OPDIFF_SAVED(Counts, (compared, not_compared, ignored, target_only, golden_only));
OPDIFF_SAVED(Assessment, (expected_error, state, reason, limit), edge);
OPDIFF_SAVED(Explained::Line, (label, assessment, error, replay, skip_reason, layout, edge));
OPDIFF_SAVED(Explained, (run, op, in_target, pairing, golden_ops, lines));
OPDIFF_SAVED(RankLayout, (golden, stated, tensor, pipeline, data, micro_batches, replicas, slices, sums, notes));
OPDIFF_SAVED(Result,
             (counts, findings, gaps, warnings, explained, unexplained, layouts, runs, operators, inheriting, loose,
              identical, basis, precision, quantized, largest_error, largest_error_tensor),
             verdict, models, rank_map, revisions, by_tolerance);

OPDIFF_SAVED(Channel, (api, route, group, peer));
OPDIFF_SAVED(Exchange, (op, name, channel, sent_error, sent));
OPDIFF_SAVED(Symptom, (print, pair, op, output, floats, provisional));
OPDIFF_SAVED(Sighting, (print, op, error, output, leaves, state));
OPDIFF_SAVED(Replica, (key, op, pair, name, checksum, norm, high, low, error, rounding, kind, state, module));
OPDIFF_SAVED(Cell, (error, state));
OPDIFF_SAVED(RankTrace, (run, ops, from_statistics, program, data, weights, names, channels, exchanges, symptoms,
                         sightings, replicas, cells));

OPDIFF_SAVED(HintUse::Entry, (line, used, complaint));
OPDIFF_SAVED(HintUse::Listing, (path, entries));
OPDIFF_SAVED(HintUse, (warnings, listings));
OPDIFF_SAVED(UnitRecord, (share, run, matched, hints, trace));

template <typename Struct>
std::string Encode(const Struct& value) {
  codec::Encoder encoder;
  encoder.Put(value);
  return std::move(encoder).Take();
}

template <typename Struct>
std::optional<Struct> Decode(std::string_view bytes, uint64_t allowance_bytes) {
  Struct value;
  codec::Decoder decoder(bytes, allowance_bytes);
  try {
    decoder.Get(value);
  } catch (const codec::Malformed&) {
    return std::nullopt;
  }
  return decoder.AtEnd() ? std::optional(std::move(value)) : std::nullopt;
}

template std::string Encode(const Job&);
template std::string Encode(const PartHead&);
template std::string Encode(const RunPage&);
template std::string Encode(const UnitRecord&);
template std::optional<PartHead> Decode(std::string_view, uint64_t);
template std::optional<RunPage> Decode(std::string_view, uint64_t);
template std::optional<UnitRecord> Decode(std::string_view, uint64_t);

}  // namespace opdiff
