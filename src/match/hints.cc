#include "match/hints.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "match/align.h"
#include "match/layer_keys.h"
#include "match/links.h"
#include "match/name_keys.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

// Two rows in the same role make their operators partners. Outputs say more of an operator than inputs, so go first.
void HintByRows(const Run& golden, std::span<const ValuePair> rows, std::vector<Partner>& hints) {
  std::vector<bool> taken(golden.ops.size());
  for (const Role role : {Role::kOutput, Role::kParameter, Role::kInput}) {
    for (const ValuePair& row : rows) {
      if (!row.Paired() || row.target->role != role || row.golden->role != role) continue;
      if (hints[row.target->op].golden != kNoIndex || taken[row.golden->op]) continue;
      hints[row.target->op] = {row.golden->op, PairReason::kMapping};
      taken[row.golden->op] = true;
    }
  }
}

// That two operators share a row does not make their other arguments alike, unless they are of one kind.
void UnlinkUnlike(const Run& target, const Run& golden, std::span<const Partner> hints, std::vector<ValuePair>& links) {
  for (size_t index = 0; index < hints.size(); ++index) {
    const Operator& op = target.ops[index];
    if (hints[index].golden == kNoIndex || op.traits->type == golden.ops[hints[index].golden].traits->type) continue;
    for (const Value& value : op.values) links.push_back({&value, nullptr});
  }
}

// Two calls in different places with results of different sizes share their number by chance.
Pairing WithoutNamesakes(const Run& target, const Run& golden, const Keys& places, std::vector<Partner> partners) {
  const auto size = [](const Operator& op) {
    const Value* output = FirstTensor(op, Role::kOutput);
    return output == nullptr ? 0 : output->elements();
  };
  for (size_t index = 0; index < partners.size(); ++index) {
    Partner& partner = partners[index];
    const Operator& op = target.ops[index];
    if (partner.reason != PairReason::kName || op.kind != OpKind::kCall) continue;
    const bool same_place = places.target[index].name == places.golden[partner.golden].name;
    if (!same_place && size(op) != size(golden.ops[partner.golden])) partner = {};
  }
  return PairValues(target, golden, partners);
}

// Blame follows pairs of operators, so it has no use for a row whose operator lacks a partner.
void AddRows(const Run& target, const Pairing& pairing, std::span<const ValuePair> rows, Mappings& mappings,
             std::vector<ValuePair>& links) {
  std::vector<std::string> left_out;
  for (const ValuePair& row : rows) {
    const OpPair& op = pairing.ops[row.target->op];
    if (op.Paired() && op.reason < PairReason::kFused) {
      links.push_back(row);
    } else if (row.Paired()) {
      left_out.push_back(target.NameOf(*row.target));
    }
  }
  if (left_out.empty() || !mappings.data) return;
  mappings.Warn(
      Format("{}: not applied to {}, for want of a partner for the operator; map its output to that of an "
             "operator that no other line uses",
             mappings.data->path, Listed(left_out)));
}

}  // namespace

Pairing AlignWithHints(const Run& target, const Run& golden, Mappings& mappings) {
  std::vector<Partner> hints(mappings.any() ? target.ops.size() : 0);
  std::vector<ValuePair> rows;
  std::vector<ValuePair> unlinked;
  if (mappings.data) {
    rows = DataLinks(target, golden, *mappings.data);
    HintByRows(golden, rows, hints);
    UnlinkUnlike(target, golden, hints, unlinked);
  }
  NameKeys names;
  if (mappings.cell || mappings.api) {
    names = KeysByName(target, golden, mappings);
    PairByKeys(target, golden, names.keys, KeyRule::kAsHints, hints);
  }
  Keys places;
  if (mappings.layer) {
    places = KeysByLayer(target, golden, *mappings.layer);
    // A layer mapping lists only what differs, so it also says that all other places are alike.
    for (OpKey& key : places.target) key.from_file = key.from_file || (target.has_parents && golden.has_parents);
    PairByKeys(target, golden, places, KeyRule::kAsHints, hints);
  }
  Pairing pairing = mappings.layer ? WithoutNamesakes(target, golden, places, AlignOperators(target, golden, hints))
                                   : Align(target, golden, hints);
  std::vector<ValuePair> links = SynonymLinks(pairing);
  if (mappings.api) std::ranges::copy(ApiLinks(pairing, names.api_entries, *mappings.api), std::back_inserter(links));
  links.insert(links.end(), unlinked.begin(), unlinked.end());
  AddRows(target, pairing, rows, mappings, links);
  ApplyLinks(target, golden, links, pairing);
  return pairing;
}

}  // namespace opdiff
