// A pass's file is written when the decoder inside the model returns. So what comes after that, such as the logits,
// stands at the start of the next pass's file, and those of the last pass are never saved.

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/folders.h"
#include "read/sglang/meta.h"
#include "read/sglang/reader.h"
#include "run/operators.h"

namespace opdiff::sglang {
namespace {

using Kind = Record::Kind;

constexpr std::string_view kBatch = ".forward_batch_info.";

struct Process {
  int64_t place = 0;
  int64_t stage = 0;
  int64_t rank = 0;
};

std::optional<Process> ParseProcess(const Path& folder) {
  const std::string name = AbsoluteFolder(folder).filename();
  const std::vector<std::string_view> parts = Split(name, '_');
  if (parts.size() != 4 || !NumberAfter("pid", parts[3])) return std::nullopt;
  const std::optional<int64_t> place = NumberAfter("TP", parts[0]);
  const std::optional<int64_t> stage = NumberAfter("PP", parts[1]);
  const std::optional<int64_t> rank = NumberAfter("Rank", parts[2]);
  if (!place || !stage || !rank || std::max({*place, *stage, *rank}) >= kMaxRanks) return std::nullopt;
  return Process{*place, *stage, *rank};
}

std::optional<int64_t> StepOf(const Path& file) {
  return file.extension() == ".pt" ? NumberAfter("Pass", file.stem()) : std::nullopt;
}

Path FileOf(const Path& folder, uint64_t step) { return folder / Format("Pass{:05}.pt", step); }

struct Pass {
  std::vector<Record> late;  // These belong to the pass before.
  std::vector<Record> own;
};

// The items of a tuple have keys like those of numbered modules. Two or more that end in numbers are taken for one
// module's outputs, so a fault in a Sequential of plain layers is found at the whole.
void NameOutputs(std::vector<Record>& records) {
  std::set<std::string> lists;
  for (const Record& record : records) {
    if (record.name.ends_with(".1")) lists.insert(record.name.substr(0, record.name.size() - 2));
  }
  for (Record& record : records) {
    const size_t dot = std::min(record.name.rfind('.'), record.name.size());
    const size_t proxy = record.name.find(".pp_proxy_tensors.");
    const bool is_item =
        proxy != std::string::npos || (lists.contains(record.name.substr(0, dot)) && dot < record.name.size() &&
                                       ParseCount(record.name.substr(dot + 1)));
    if (record.kind != Kind::kOutput) continue;
    record.path = record.name.substr(0, is_item ? std::min(proxy, dot) : record.name.size());
    record.slot = is_item ? record.name.substr(dot + 1) : "0";
  }
}

// All layers share one rotary embedding. Its key is the first layer's, but the last layer has overwritten its value.
void MoveSharedModule(std::vector<Record>& records) {
  const auto is_shared = [](const Record& record) { return record.path.ends_with(".rotary_emb"); };
  const auto first = std::ranges::find_if(records, is_shared);
  const auto end = std::find_if_not(first, records.end(), is_shared);
  if (end == records.end() || first == records.begin() || std::any_of(end, records.end(), is_shared)) return;
  const std::string before = WithoutNumbers(std::prev(first)->path);
  const auto twin = std::find_if(records.rbegin(), std::make_reverse_iterator(end),
                                 [&](const Record& record) { return WithoutNumbers(record.path) == before; });
  std::rotate(first, end, twin.base());
}

Pass ReadPass(const Path& file, std::vector<std::string>& gaps) {
  std::vector<Record> records;
  std::string decoder = "model";
  for (NamedTensor& value : ReadValues(file, gaps)) {
    Record record{.kind = Kind::kOutput, .name = value.key, .file = file.filename()};
    if (const size_t at = value.key.find(kBatch); at != std::string::npos) {
      decoder = value.key.substr(0, at);
      record.kind = Kind::kGiven;
      record.slot = value.key.substr(at + kBatch.size());
    }
    record.value = std::move(value);
    records.push_back(std::move(record));
  }
  NameOutputs(records);
  const auto inside = std::ranges::find_if(records, [&](const Record& record) { return LiesIn(record.path, decoder); });
  const auto end = !records.empty() && records[0].path == decoder && inside != records.end() ? inside : records.begin();
  Pass pass{{records.begin(), end}, {end, records.end()}};
  std::stable_partition(pass.own.begin(), pass.own.end(),
                        [](const Record& record) { return record.kind == Kind::kGiven; });
  MoveSharedModule(pass.own);
  return pass;
}

std::string LacksLogits(const Path& folder) {
  return Format("{}: has no logits, since SGLang saves them with the next pass; generate one more token",
                folder.native());
}

// The file after this pass is missing. Every dump ends so, and then the logits of the pass before vouch for the head.
void NoteLostLogits(const Path& folder, uint64_t step, bool has_earlier_logits, Run& run) {
  const auto is_later = [&](const Path& file) { return StepOf(file) > static_cast<int64_t>(step); };
  if (std::ranges::any_of(ListFolder(folder), is_later)) {
    run.gaps.push_back(Format("{}: is missing, and it has the logits of the pass before too; copy the whole folder",
                              FileOf(folder, step + 1).native()));
  } else if (has_earlier_logits) {
    run.warnings.push_back(
        Format("the logits of the last pass, {}, are not compared, since SGLang saves them with the next one", step));
  } else if (step > 0 && run.gaps.empty()) {
    run.gaps.push_back(LacksLogits(folder));
  }
}

// A source gets a reader of its own, since only all folders together tell how wide the run was.
class FolderReader final : public Reader {
 public:
  explicit FolderReader(Process last = {}) : Reader({.naming = Naming::kCalls}), last_(last) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFolder(path)) return std::nullopt;
    const bool is_one = ParseProcess(path).has_value();
    std::map<int64_t, Path> folders;
    Process last;
    for (const Path& folder : is_one ? std::vector{path} : ListFolder(path)) {
      const std::optional<Process> process =
          is_one || folder.filename().native().starts_with("TP") ? ParseProcess(folder) : std::nullopt;
      if (!process) continue;
      if (const auto [first, is_new] = folders.emplace(process->rank, folder); !is_new) {
        Fail("{}: both {} and {} are rank {}, as after two starts of a server; keep one of them", path.native(),
             first->second.filename().native(), folder.filename().native(), process->rank);
      }
      last = {std::max(last.place, process->place), std::max(last.stage, process->stage),
              std::max(last.rank, process->rank)};
    }
    if (folders.empty()) return std::nullopt;
    Source source{path, {}, std::make_shared<FolderReader>(last), traits(), true, !is_one};
    for (const auto& [rank, folder] : folders) ListPasses(folder, rank, source);
    if (source.runs.empty()) throw Error(source.gaps[0]);
    if (!is_one && std::ssize(folders) < Ranks(last)) {
      source.gaps.push_back(
          Format("{}: has {} of at least {} ranks; copy the others", path.native(), folders.size(), Ranks(last)));
    }
    std::ranges::stable_sort(source.runs, {}, [](const RunPlace& place) { return place.id.step; });
    // This is no damage to any one run, which would keep the ranks from being joined.
    if (source.runs.back().id.step == 0) source.gaps.push_back(LacksLogits(path));
    NoteFilesBeside(source);
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress* progress) const override {
    Run run;
    run.origin = place.path;
    const Path folder = place.path.parent_path();
    const auto step = static_cast<uint64_t>(place.id.step.value_or(0));
    auto [late, records] = ReadPass(place.path, run.gaps);
    // Without the file before it, no other step would compare them.
    if (!IsFile(FileOf(folder, step - 1))) records.insert(records.begin(), late.begin(), late.end());
    if (!IsFile(FileOf(folder, step + 1))) {
      NoteLostLogits(folder, step, !late.empty(), run);
    } else if (!records.empty()) {
      std::ranges::move(ReadPass(FileOf(folder, step + 1), run.gaps).late, std::back_inserter(records));
    }
    const Process own = ParseProcess(folder).value();
    AddRecords(std::move(records),
               {Ranks(last_), RankClaims::Seat{own.place, last_.place + 1, own.stage, last_.stage + 1}}, run, pool,
               progress);
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override { return ListFolder(place.path.parent_path()); }

 private:
  static int64_t Ranks(const Process& last) { return std::max(last.rank + 1, (last.place + 1) * (last.stage + 1)); }

  static void ListPasses(const Path& folder, int64_t rank, Source& source) {
    const size_t before = source.runs.size();
    for (const Path& file : ListFolder(folder)) {
      const std::optional<int64_t> step = StepOf(file);
      if (step && file == FileOf(folder, *step)) source.runs.push_back({{step, rank}, file});
    }
    if (source.runs.size() > before) return;
    source.gaps.push_back(
        Format("{}: holds no Pass00000.pt or the like; send the server a request before you copy it", folder.native()));
  }

  Process last_;  // It has the highest of each number.
};

}  // namespace

std::shared_ptr<const Reader> PassReader() { return std::make_shared<FolderReader>(); }

}  // namespace opdiff::sglang
