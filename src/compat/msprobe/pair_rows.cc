#include "compat/msprobe/pair_rows.h"

#include "base/format.h"
#include "base/output_file.h"
#include "formats/json.h"
#include "match/by_name.h"
#include "match/layer_keys.h"
#include "match/links.h"
#include "match/name_keys.h"

namespace opdiff::msprobe {
namespace {

bool HasLayers(const Run& run, Mappings& mappings) {
  if (run.has_parents) return true;
  mappings.Warn(
      Format("{}: its construct.json is absent or empty, so -lm pairs by name; dump with level L0 or mix", run.origin));
  return false;
}

void AppendYamlText(std::string& out, std::string_view text) {
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  uint8_t unusual = 0;
  for (const char c : text) unusual |= is_letter(c) || (c >= '-' && c <= '9') || c == '_' ? 0 : 1;
  // A word without a dot might read as null or true.
  if (unusual != 0 || text.find('.') == std::string_view::npos || !is_letter(text[0]))
    return AppendJsonString(out, text);
  out += text;
}

}  // namespace

Pairing PairRows(const Run& target, const Run& golden, bool fuzzy, Mappings& mappings) {
  const bool by_layer = mappings.layer && HasLayers(target, mappings) && HasLayers(golden, mappings);
  const bool by_keys = fuzzy || mappings.cell || mappings.api;
  Pairing pairing;
  if (by_layer || by_keys) {
    std::vector<Partner> partners(target.ops.size());
    if (by_layer) PairByKeys(target, golden, KeysByLayer(target, golden, *mappings.layer), KeyRule::kInTurn, partners);
    const NameKeys names = by_keys ? KeysByName(target, golden, mappings) : NameKeys();
    if (by_keys) PairByKeys(target, golden, names.keys, fuzzy ? KeyRule::kAligned : KeyRule::kByNumber, partners);
    pairing = PairValues(target, golden, partners);
    if (mappings.api) ApplyLinks(target, golden, ApiLinks(pairing, names.api_entries, *mappings.api), pairing);
  } else {
    pairing = PairByName(target, golden);
  }
  if (mappings.data) ApplyLinks(target, golden, DataLinks(target, golden, *mappings.data), pairing);
  return pairing;
}

void WriteDataMapping(const Run& target, const Run& golden, const Pairing& pairing, const Path& path) {
  constexpr size_t kPieceBytes = 256 << 10;
  constexpr size_t kLongestPlainKey = 1000;  // YAML wants a "?" before a longer one.
  OutputFile file(path);
  std::string text;
  std::string scratch;
  for (const ValuePair& pair : pairing.values) {
    if (pair.target == nullptr) continue;
    const size_t start = text.size();
    AppendYamlText(text, RowName(target, *pair.target, scratch));
    if (text.size() - start > kLongestPlainKey) text.insert(start, "? ") += '\n';
    text += pair.Paired() ? ": " : ": N/A";
    if (pair.Paired()) AppendYamlText(text, RowName(golden, *pair.golden, scratch));
    text += '\n';
    if (text.size() < kPieceBytes) continue;
    file.Write(text);
    text.clear();
  }
  file.Write(text);
  file.Commit();
}

}  // namespace opdiff::msprobe
