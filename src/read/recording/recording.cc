#include "read/recording/recording.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/safetensors.h"
#include "formats/text/unicode.h"
#include "read/msprobe/context.h"
#include "read/msprobe/entry.h"
#include "read/recording/referred_weights.h"
#include "run/trial.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

constexpr int64_t kNewestVersion = 1;
constexpr std::string_view kRecordingIndex = "recording.json";

bool IsRecordingIndex(const Path& file) {
  if (file.filename() == kRecordingIndex) return true;
  try {
    return Contains(JsonObjectHead(File(file)), "\"opdiff recording\"");
  } catch (const Error&) {
    return false;  // Whoever reads it meets the same fault, and reports it.
  }
}

bool IsRecordedTensorFile(std::string_view name) {
  constexpr std::string_view kStart = "tensors-";
  constexpr std::string_view kEnd = ".safetensors";
  constexpr size_t kTokenSize = 8;
  if (!name.starts_with(kStart) || !name.ends_with(kEnd)) return false;
  const std::string_view middle = name.substr(kStart.size(), name.size() - kStart.size() - kEnd.size());
  return middle.find_first_not_of("0123456789abcdef") == kTokenSize && middle[kTokenSize] == '-' &&
         ParseCount(middle.substr(kTokenSize + 1));
}

// The index, its folder or neither may be a link, and the other files may lie at either end of that.
Path FindStored(const Path& index, std::optional<int64_t> step, std::string_view file) {
  std::error_code ignored;
  const Path given = std::filesystem::absolute(index, ignored).lexically_normal().parent_path();
  const auto in_step = [&](const Path& own) {
    // From ROOT/step3/rank1 to ROOT/step0/rank1.
    return (step ? own.parent_path().parent_path() / Format("step{}", *step) / own.filename() : own) / file;
  };
  // Where it can, a message spells the file as the user did, and so the same way from every step.
  const Path spelt = index.parent_path();
  const bool shows_step =
      spelt.filename().native().starts_with("rank") && spelt.parent_path().filename().native().starts_with("step");
  Path first = in_step(!step || shows_step ? spelt : given);
  if (IsFile(first)) return first;
  for (const Path& path : {in_step(std::filesystem::canonical(given, ignored)),
                           in_step(std::filesystem::canonical(index, ignored).parent_path())}) {
    if (IsFile(path)) return path;
  }
  return first;
}

// Where the elements of a recorded run's values are. Many values may share one tensor, of this step or an earlier one.
class StoredTensors {
 public:
  explicit StoredTensors(Path index) : index_(std::move(index)) {}

  // `file` and `key` must outlive this. False if `file` is not a name that the recorder gives.
  bool Add(uint32_t value_id, std::optional<int64_t> step, std::string_view file, std::string_view key) {
    auto found = files_.find({step, file});
    if (found == files_.end()) {
      if (!IsRecordedTensorFile(file) || step.value_or(0) < 0) return false;
      found = files_.try_emplace({step, file}).first;
      found->second.path = FindStored(index_, step, file);
      found->second.step = step;
    }
    places_.resize(std::max<size_t>(places_.size(), size_t{value_id} + 1));
    places_[value_id] = {&found->second, key};
    return true;
  }

  // Says which files are missing.
  std::vector<std::string> Gaps() const {
    std::map<std::optional<int64_t>, std::vector<std::string>> missing;
    for (const auto& [name, file] : files_) {
      if (!IsFile(file.path)) missing[file.step].emplace_back(name.second);
    }
    std::vector<std::string> gaps;
    gaps.reserve(missing.size());
    for (const auto& [step, names] : missing) {
      gaps.push_back(
          step ? Format("{}: lacks the weights that have not changed since step {}, which are stored there in "
                        "{}; put the folder step{} of the same recording beside this step's",
                        index_.native(), *step, Listed(names), *step)
               : Format("{}: lacks {} beside it; copy the whole folder", index_.native(), Listed(names)));
    }
    return gaps;
  }

  std::pair<const void*, const void*> Locate(const Value& value) const {
    if (value.id >= places_.size()) return {};
    return {places_[value.id].file, places_[value.id].key.data()};
  }

  // Thread-safe. Throws Error.
  TensorPtr Open(const Value& value) {
    if (value.id >= places_.size() || places_[value.id].file == nullptr || !value.dtype()) {
      Fail("{}: holds no elements of this {} tensor", index_.native(), Printable(value.signature->dtype_name, 100));
    }
    const auto [stored, key] = places_[value.id];
    std::shared_ptr<const File> file = stored->Open();
    const auto found = stored->layouts.find(std::string(key));
    if (found == stored->layouts.end()) {
      Fail("{}: has no tensor {}, which the index names; copy the recording again", file->name(), Printable(key, 200));
    }
    StridedLayout layout{.dtype = *value.dtype(), .shape = value.shape(), .offset_bytes = found->second.offset_bytes};
    if (found->second.dtype != Info(layout.dtype).part ||
        SpanBytes(found->second, file->name()) != SpanBytes(layout, file->name())) {
      Fail("{}: holds {} as {} {}, but the index has {} {}; copy the recording again", file->name(),
           Printable(key, 200), Name(found->second.dtype), ShapeText(found->second.shape), Name(layout.dtype),
           ShapeText(layout.shape));
    }
    return MakeStridedTensor(std::move(file), std::move(layout));
  }

 private:
  struct StoredFile {
    Path path;
    std::optional<int64_t> step;  // If it is another step's.
    std::mutex mutex;
    std::unordered_map<std::string, StridedLayout> layouts;  // These two are set at first need.
    std::shared_ptr<const File> file;

    std::shared_ptr<const File> Open() {
      const std::lock_guard lock(mutex);
      if (file) return file;
      const auto opened = std::make_shared<File>(path);
      opened->CacheIfSmall();
      layouts = ReadSafetensorsLayouts(*opened);
      if (!opened->MayStayOpen()) opened->Release();
      return file = opened;
    }
  };
  struct Place {
    StoredFile* file = nullptr;
    std::string_view key;
  };

  Path index_;
  std::map<std::pair<std::optional<int64_t>, std::string_view>, StoredFile> files_;
  std::vector<Place> places_;  // By the value's id.
};

std::optional<int64_t> IntegerIn(const JsonNode& object, std::string_view key) {
  const JsonNode* member = object.Find(key);
  return member != nullptr && member->Is(JsonType::kInteger) ? std::optional(member->leaf.integer) : std::nullopt;
}

std::string_view TextIn(const JsonNode& object, std::string_view key) {
  const JsonNode* member = object.Find(key);
  return member != nullptr && member->Is(JsonType::kString) ? member->leaf.text : std::string_view();
}

// [file, line, function, code].
Frame ReadFrame(const JsonNode& node) {
  std::array<JsonLeaf, 4> parts;
  size_t count = 0;
  for (const JsonNode& part : node) {
    if (count < parts.size()) parts[count++] = part.leaf;
  }
  const auto& [file, line, function, code] = parts;
  return {Format("File {}, line {}, in {}, \n {}", file.text, line.integer, function.text, code.text),
          std::string(file.text), line.integer, std::string(code.text)};
}

double NumberIn(const JsonNode& object, std::string_view key) {
  const JsonNode* member = object.Find(key);
  return member != nullptr ? member->leaf.real : 0;
}

Deviation ReadDeviation(const JsonNode* node) {
  if (node == nullptr) return {};
  return {NumberIn(*node, "whole"), NumberIn(*node, "typical_row"), NumberIn(*node, "worst_row")};
}

KernelChecks ReadChecks(const JsonNode& node) {
  const auto count = [](int64_t number) { return static_cast<uint64_t>(std::max<int64_t>(number, 0)); };
  KernelChecks checks{.calls = count(IntegerIn(node, "calls").value_or(0)), .checked = NumberIn(node, "checked")};
  if (const JsonNode* unchecked = node.Find("unchecked")) {
    for (const JsonNode& kernel : *unchecked) checks.unchecked.emplace(kernel.key, count(kernel.leaf.integer));
  }
  if (const JsonNode* trials = node.Find("trials")) {
    for (const JsonNode& trial : *trials) {
      const auto says = [&](std::string_view key) {
        return trial.Find(key) != nullptr && trial.Find(key)->leaf.integer != 0;
      };
      checks.trials.push_back(
          {std::string(TextIn(trial, "record")),
           says("backward"),
           std::string(TextIn(trial, "kernel")),
           {ReadDeviation(trial.Find("error")), ReadDeviation(trial.Find("noise")), NumberIn(trial, "floor")},
           says("sums_narrowly"),
           std::string(TextIn(trial, "pattern")),
           std::string(TextIn(trial, "particulars"))});
    }
  }
  return checks;
}

class IndexReader {
 public:
  IndexReader(const Path& index, const ReadOptions& options, Run& run)
      : options_(options),
        run_(run),
        stored_(std::make_shared<StoredTensors>(index)),
        referred_(std::make_shared<ReferredWeights>(index)),
        entries_(run, [this](const JsonNode& node, Value& value) { return ReadPlaces(node, value); }) {}

  void ReadMember(const JsonNode& member) {
    if (member.key == "version" && member.Is(JsonType::kInteger)) version_ = member.leaf.integer;
    if (version_ > kNewestVersion) {
      Fail("{}: is a recording of format {}, and this opdiff reads up to {}; use a later release of opdiff",
           run_.origin, version_, kNewestVersion);
    }
    if (member.key == "records" && version_ < 1) {
      Fail("{}: has no format version before its records; use the file as opdiff.record wrote it", run_.origin);
    }
    if (member.key == "tensors" && member.leaf.integer != 0) run_.detail = Detail::kElements;
    if (member.key == "checkpoint") referred_->SetFolder(member.leaf.text);
    if (member.key == "checks") run_.checks = std::make_shared<KernelChecks>(ReadChecks(member));
    if (member.key == "error") error_ = member.leaf.text;
  }

  void ReadRecord(const JsonNode& record) {
    const Operator named = ParseEntryName(record.key);
    const JsonNode* gradients = named.phase == Phase::kParameterGradient ? record.Find("output") : nullptr;
    entries_.Add(record.key, gradients != nullptr ? *gradients : record);
    Operator& op = run_.ops.back();
    for (const uint32_t id : std::exchange(unrecorded_ids_, {})) {
      const Value& value = op.values[id - op.values.front().id];
      unrecorded_.push_back(Format("{} (of type {})", run_.NameOf(value), value.signature->type));
    }
    if (const std::string_view parent = TextIn(record, "parent"); options_.parents && !parent.empty()) {
      if (parent != last_parent_) last_parent_ = run_.Keep(parent);
      op.parent_name = last_parent_;
    }
    if (const std::string_view state = TextIn(record, "generators"); !state.empty())
      run_.generators.emplace(run_.ops.size() - 1, state);
    if (const std::string_view home = TextIn(record, "module"); !home.empty())
      run_.homes.emplace(run_.ops.size() - 1, Kept(home));
    if (const auto site = IntegerIn(record, "site"); site && options_.call_sites) ReadSite(record, *site, op);
  }

  void Finish(const std::optional<JsonFault>& fault, WorkerPool& pool) {
    if (run_.ops.empty() && fault && fault->truncated) {
      Fail(
          "{}: holds no whole record, as the run was killed before this step or early in it, is still going on, or met "
          "a full disk; record it again",
          run_.origin);
    }
    if (run_.ops.empty()) {
      const std::string reason = fault ? fault->what : error_.value_or("");
      Fail("{}: holds no whole record{}; record it again", run_.origin,
           reason.empty() ? "" : Format(" ({})", Printable(reason, 300)));
    }
    const std::string kept =
        Format("read {}, up to {}", Counted(run_.ops.size(), "whole record"), run_.ops.back().name);
    if (fault && !fault->truncated) {
      run_.gaps.push_back(Format("{}: {}; {}; copy it again", run_.origin, fault->what, kept));
    } else if (fault || !error_) {
      run_.gaps.push_back(
          Format("{}: was cut short, as by a crash or a full disk, or is still being written; {}; "
                 "record it again for the rest",
                 run_.origin, kept));
    } else if (!error_->empty()) {
      run_.gaps.push_back(Format("{}: the run ended with {}; {}; record it again for the rest", run_.origin,
                                 Printable(*error_, 300), kept));
    }
    if (!unrecorded_.empty()) {
      run_.gaps.push_back(Format("{}: could not record {}; use tensors, arrays or numbers there", run_.origin,
                                 Printable(Listed(unrecorded_), 600)));
    }
    NoteDamagedEntries(run_);
    run_.saved_by_hand = std::ranges::all_of(run_.ops, [](const Operator& op) { return op.kind == OpKind::kSaved; });
    run_.shares_files = true;
    run_.has_parents = options_.parents;
    run_.has_call_sites = !run_.call_sites.empty();
    LinkParents(run_);
    if (run_.detail != Detail::kElements) return;
    std::ranges::move(stored_->Gaps(), std::back_inserter(run_.gaps));
    VerifiedWeights own;
    if (auto gap = referred_->Verify(options_.verified != nullptr ? *options_.verified : own, pool))
      run_.gaps.push_back(std::move(*gap));
    run_.open = [stored = stored_, referred = referred_](const Value& value) {
      return referred->Locate(value) != nullptr ? referred->Open(value) : stored->Open(value);
    };
    run_.locate = [stored = stored_, referred = referred_](const Value& value) {
      const void* weight = referred->Locate(value);
      return weight != nullptr ? std::pair(weight, weight) : stored->Locate(value);
    };
  }

 private:
  // Where a tensor came from, and where it is kept.
  bool ReadPlaces(const JsonNode& node, Value& value) {
    if (const auto from = IntegerIn(node, "from"); from && value.role == Role::kInput) {
      if (const auto found = outputs_.find(*from); found != outputs_.end()) value.producer = found->second;
    }
    value.file = {};
    if (const std::string_view file = TextIn(node, "file"); !file.empty() && value.IsTensor()) {
      value.file = Kept(file);
      if (!stored_->Add(value.id, IntegerIn(node, "step"), value.file, Kept(TextIn(node, "key")))) return false;
    } else if (const std::string_view held = TextIn(node, "checkpoint"); !held.empty() && value.IsTensor()) {
      if (!referred_->Add(value, held, TextIn(node, "key"), TextIn(node, "hash"))) return false;
      value.file = Kept(held);
    }
    if (node.Find("unrecorded") != nullptr) unrecorded_ids_.push_back(value.id);
    if (const auto id = IntegerIn(node, "id"); id && value.role == Role::kOutput) outputs_[*id] = value.id;
    return true;
  }

  std::string_view Kept(std::string_view text) {
    const auto found = texts_.find(text);
    return found != texts_.end() ? *found : *texts_.insert(run_.Keep(text)).first;
  }

  void ReadSite(const JsonNode& record, int64_t site, Operator& op) {
    if (const JsonNode* frames = record.Find("frames")) {
      sites_[site] = static_cast<uint32_t>(run_.call_sites.size());
      CallSite& stack = run_.call_sites.emplace_back();
      for (const JsonNode& frame : *frames) stack.push_back(ReadFrame(frame));
    }
    if (const auto found = sites_.find(site); found != sites_.end()) op.call_site = found->second;
  }

  const ReadOptions& options_;
  Run& run_;
  std::shared_ptr<StoredTensors> stored_;
  std::shared_ptr<ReferredWeights> referred_;
  EntryReader entries_;
  std::unordered_map<int64_t, uint32_t> outputs_;
  std::unordered_map<int64_t, uint32_t> sites_;
  std::unordered_set<std::string_view> texts_;
  std::vector<uint32_t> unrecorded_ids_;  // Of the record in hand.
  std::vector<std::string> unrecorded_;
  std::string_view last_parent_;
  int64_t version_ = 0;
  std::optional<std::string> error_;  // Empty if the step ended well; nothing if its end is missing.
};

class FolderReader final : public Reader {
 public:
  FolderReader()
      : Reader({.naming = Naming::kCalls,
                .in_rank_folders = true,
                .index_name = kRecordingIndex,
                .has_call_sites_in_index = true}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFile(path)) return FindIndexedRun(path, {kRecordingIndex}, IsRecordingIndex);
    return IsRecordingIndex(path) ? std::optional(OneRun(path, path)) : std::nullopt;
  }

  Run Read(const RunPlace& place, const ReadOptions& options, WorkerPool& pool, Progress* progress) const override {
    return ReadRecording(place.path, options, progress, &pool);
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    return ListFolder(std::filesystem::absolute(place.path).parent_path());
  }

  bool Owns(std::string_view name) const override { return IsRecordedTensorFile(name); }
};

}  // namespace

std::shared_ptr<const Reader> RecordingReader() { return std::make_shared<FolderReader>(); }

Run ReadRecording(const Path& index, const ReadOptions& options, Progress* progress, WorkerPool* pool) {
  Run run;
  run.origin = index.native();
  const File source(index);
  if (progress != nullptr) progress->bytes_known += source.size_bytes();
  IndexReader reader(index, options, run);
  std::optional<WorkerPool> alone;
  reader.Finish(ReadJsonMembers(source,
                                {[&](const JsonNode& member) { reader.ReadMember(member); }, "records",
                                 [&](const JsonNode& record) { reader.ReadRecord(record); }},
                                progress),
                pool != nullptr ? *pool : alone.emplace(1));
  return run;
}

}  // namespace opdiff
