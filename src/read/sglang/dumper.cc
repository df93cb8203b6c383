#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/folders.h"
#include "read/sglang/meta.h"
#include "read/sglang/reader.h"

namespace opdiff::sglang {
namespace {

using Kind = Record::Kind;

// Ranks that a step lacks are listed too, so a few files could stand for very many runs.
constexpr size_t kMaxRuns = 1 << 20;

struct FileName {
  int64_t step = 0;
  int64_t rank = 0;
  int64_t index = 0;
  std::string name;
  std::string tags;  // The others that tell tensors apart, spelt as a path so that layers have twins: "layer_id.3."
};

// A value may itself hold three underscores, as in non_intrusive___orig_mod, so only those before a key part two tags.
std::map<std::string_view, std::string_view> ParseTags(std::string_view stem) {
  constexpr std::string_view kSeparator = "___";
  std::map<std::string_view, std::string_view> tags;
  for (size_t equals = stem.find('='); equals != std::string_view::npos; equals = stem.find('=')) {
    size_t end = stem.find(kSeparator, equals);
    const size_t next = stem.find('=', end);
    end = next == std::string_view::npos ? stem.size() : stem.rfind(kSeparator, next);
    tags.emplace(stem.substr(0, equals), stem.substr(equals + 1, end - equals - 1));
    stem.remove_prefix(std::min(end + kSeparator.size(), stem.size()));
  }
  return tags;
}

std::optional<FileName> ParseFileName(const Path& file) {
  if (!Contains(file.native(), "___") || file.extension() != ".pt") return std::nullopt;
  const std::string stem = file.stem();
  auto tags = ParseTags(stem);
  const auto take = [&](std::string_view key) {
    const auto tag = tags.extract(key);
    return tag ? tag.mapped() : "";
  };
  const std::optional<int64_t> step = ParseCount(take("step"));
  const std::optional<int64_t> rank = ParseCount(take("rank"));
  const std::optional<int64_t> index = ParseCount(take("dump_index"));
  const std::string_view name = take("name");
  if (!step || !rank || !index || name.empty()) return std::nullopt;
  FileName parsed{*step, *rank, *index, std::string(name)};
  for (const auto& [key, value] : tags) {
    const bool says_nothing = key == "recompute_status"
                                  ? value != "recompute"
                                  : IsOneOf(key, {"pp_rank", "tp_rank", "cp_rank", "ep_rank", "etp_rank"});
    if (!says_nothing) parsed.tags += Format("{}.{}.", key, value);
  }
  return parsed;
}

// Hooks give PATH.inputs.KEY[.ITEM] and PATH.output[.ITEM]. It is read from the right, as a module may be named output.
void NameHooked(std::string_view name, Record& record) {
  const std::vector<std::string_view> parts = Split(name, '.');
  constexpr std::pair<std::string_view, size_t> kForms[] = {{"inputs", 1}, {"output", 0}, {"output", 1}, {"inputs", 2}};
  for (const auto& [word, following] : kForms) {
    if (following >= parts.size() || parts[parts.size() - 1 - following] != word) continue;
    const auto at = static_cast<size_t>(parts[parts.size() - 1 - following].data() - name.data());
    record.kind = word == "inputs" ? Kind::kInput : Kind::kOutput;
    record.path = name.substr(0, std::max<size_t>(at, 1) - 1);
    record.slot = following == 0 ? "0" : name.substr(at + word.size() + 1);
    return;
  }
}

Record RecordOf(const FileName& file) {
  constexpr std::string_view kHooked = "non_intrusive__";
  constexpr std::string_view kWeight = "param__";
  const std::string_view name = file.name;
  Record record{.name = file.tags + file.name};
  if (name.starts_with(kHooked)) {
    NameHooked(name.substr(kHooked.size()), record);
  } else if (name.starts_with(kWeight)) {
    const size_t dot = name.rfind('.');
    record.kind = Kind::kWeight;
    record.path = dot == std::string_view::npos ? "" : name.substr(kWeight.size(), dot - kWeight.size());
    record.slot = name.substr(dot == std::string_view::npos ? kWeight.size() : dot + 1);
  } else if (name.starts_with("grad__")) {
    record.kind = Kind::kGradient;
  } else if (IsOneOf(name, {"input_ids", "positions", "position_ids", "seq_lens", "cu_seqlens_q", "cu_seqlens_kv"})) {
    record.kind = Kind::kGiven;
    record.slot = name;
  }
  return record;
}

// What one file holds.
struct Content {
  std::vector<Record> records;
  std::vector<std::string> gaps;
  std::optional<int64_t> ranks;
  std::optional<RankClaims::Seat> seat;
  bool follows_dims = true;
};

Content ReadContent(const Path& file) try {
  const FileName name = ParseFileName(file).value();
  Content content;
  std::vector<NamedTensor> values = ReadValues(file, content.gaps);
  const Meta meta(values);
  content.ranks = meta.ranks();
  content.seat = meta.seat();
  // A server names its requests at random, and puts them wherever its pool has room.
  if (IsOneOf(name.name, {"rids", "req_pool_indices"})) return content;
  for (NamedTensor& value : values) {
    if (LiesIn(value.key, "meta")) continue;
    Record record = RecordOf(name);
    // Each member of a list or a dict stands by itself.
    if (value.key != "value" && !value.key.empty()) {
      const std::string member =
          "." + (LiesIn(value.key, "value") ? value.key.substr(value.key.find('.') + 1) : value.key);
      record.name += member;
      record.slot += record.slot.empty() ? "" : member;
    }
    record.file = file.filename();
    record.value = std::move(value);
    content.follows_dims = meta.FollowDims(record) && content.follows_dims;
    content.records.push_back(std::move(record));
  }
  return content;
} catch (const Error& error) {
  return {.gaps = {error.what()}};
}

// The files of one rank, by dump_index, with their steps.
using RankFiles = std::map<int64_t, std::pair<int64_t, Path>>;

// The dumper numbers what it saves, so a hole is a file that was lost, unless it leaves room for whole steps that were
// not copied.
void NoteLostFiles(const std::map<int64_t, RankFiles>& ranks, Source& source) {
  std::vector<std::string> lost;
  for (const auto& [rank, files] : ranks) {
    int64_t last_index = 0;
    int64_t last_step = -1;
    for (const auto& [index, file] : files) {
      const bool follows = file.first == last_step || file.first - 1 == last_step;
      if (follows && index - 1 > last_index) {
        lost.push_back(Format("dump_index {}{} of rank {}", last_index + 1,
                              index - 2 > last_index ? Format(" to {}", index - 1) : "", rank));
      }
      last_index = index;
      last_step = file.first;
    }
  }
  if (lost.empty()) return;
  source.gaps.push_back(
      Format("{}: lacks {}; copy the whole folder, and choose tensors with DUMPER_FILTER or --include",
             source.path.native(), Listed(lost)));
}

class FolderReader final : public Reader {
 public:
  FolderReader() : Reader({.naming = Naming::kCalls}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFolder(path)) return std::nullopt;
    std::map<int64_t, RankFiles> ranks;
    std::vector<Path> others;
    for (Path& file : ListFolder(path)) {
      const std::optional<FileName> name = ParseFileName(file);
      if (!name) {
        others.push_back(std::move(file));
      } else if (const auto [first, is_new] = ranks[name->rank].try_emplace(name->index, name->step, file); !is_new) {
        Fail("{}: both {} and {} are file {} of rank {}, so two runs wrote here; dump each into an empty folder",
             path.native(), first->second.second.filename().native(), file.filename().native(), name->index,
             name->rank);
      }
    }
    // DUMPER_DIR has a folder for each experiment.
    if (ranks.empty()) return others.size() == 1 ? Recognise(others[0]) : std::nullopt;
    Source source{path, ListRuns(path, ranks), shared_from_this(), traits(), true, true};
    NoteLostFiles(ranks, source);
    NoteFilesBeside(source);
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress* progress) const override {
    Run run;
    run.origin = Format("{}, {}", place.path.native(), place.id.ToString());
    if (place.parts.empty())
      Fail("{}: has no file, though the run had that rank; copy it, or choose others with --ranks", run.origin);
    std::vector<Content> contents(place.parts.size());
    pool.ForEachReading(contents.size(), [&](size_t index) { contents[index] = ReadContent(place.parts[index]); });
    std::vector<Record> records;
    std::vector<std::string> misfits;
    RankClaims claims;
    for (Content& content : contents) {
      if (!content.follows_dims) misfits.push_back(content.records[0].name);
      std::ranges::move(content.records, std::back_inserter(records));
      std::ranges::move(content.gaps, std::back_inserter(run.gaps));
      claims.ranks = content.ranks.value_or(claims.ranks);
      if (content.seat) claims.seat = content.seat;
    }
    if (!misfits.empty()) {
      run.warnings.push_back(Format("{}: the dims of {} do not name each axis once, and are ignored",
                                    place.path.native(), Listed(misfits)));
    }
    AddRecords(std::move(records), std::move(claims), run, pool, progress);
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override { return place.parts; }

 private:
  // A rank that both sides lack would go unnoticed, so each step lists all that the run had.
  static std::vector<RunPlace> ListRuns(const Path& folder, const std::map<int64_t, RankFiles>& ranks) {
    std::map<int64_t, std::map<int64_t, std::vector<Path>>> steps;
    for (const auto& [rank, files] : ranks) {
      for (const auto& [index, file] : files) steps[file.first][rank].push_back(file.second);
    }
    const int64_t count = ReadContent(ranks.begin()->second.begin()->second.second).ranks.value_or(0);
    if (steps.size() * static_cast<size_t>(count) > kMaxRuns) {
      Fail("{}: has {} of {}, which is over {} runs; copy some steps to a folder of their own", folder.native(),
           Counted(steps.size(), "step"), Counted(count, "rank"), Grouped(kMaxRuns));
    }
    std::vector<RunPlace> runs;
    for (auto& [step, files] : steps) {
      for (int64_t rank = 0; rank < count; ++rank) files.try_emplace(rank);
      for (auto& [rank, own] : files) runs.push_back({{step, rank}, folder, std::move(own)});
    }
    return runs;
  }
};

}  // namespace

std::shared_ptr<const Reader> DumperReader() { return std::make_shared<FolderReader>(); }

}  // namespace opdiff::sglang
