#include "read/polygraphy/reader.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/polygraphy/saved.h"
#include "read/folders.h"
#include "read/tensors/reader.h"

namespace opdiff {
namespace {

// One file holds all iterations, so a source gets a reader of its own that keeps what was parsed.
class SavedReader final : public Reader {
 public:
  explicit SavedReader(std::vector<polygraphy::Iteration> iterations = {})
      : Reader({}), iterations_(std::move(iterations)) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!polygraphy::IsSaved(path)) return std::nullopt;
    return std::make_shared<SavedReader>(polygraphy::ReadSaved(path))->ListRuns(path);
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool&, Progress*) const override {
    const polygraphy::Iteration& runners = iterations_.at(place.id.step.value_or(0));
    std::vector<LooseValue> values;
    for (uint32_t runner = 0; runner < runners.size(); ++runner) {
      for (const NamedTensor& named : runners[runner].arrays) {
        values.push_back({.name = named.key,
                          .dtype_name = std::string(Name(named.tensor->dtype())),
                          .shape = named.tensor->shape(),
                          .open = [tensor = named.tensor] { return tensor; },
                          .sequence = runner});
      }
    }
    // The file has no edges. So one output may raise the next one's limit only if both are named as layers are, which
    // a runner's own number must not suggest.
    const bool of_layers = HaveNumberedNames(values);
    for (LooseValue& value : values) {
      if (runners.size() > 1) value.name = Format("runner{}.{}", value.sequence, value.name);
    }
    Run run = MakeLooseRun(place.path, std::move(values), {});
    run.independent = run.independent || !of_layers;
    return run;
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    return IsFolder(place.path) ? ListFolder(place.path) : std::vector{place.path};
  }

 private:
  Source ListRuns(const Path& path) const {
    Source source{.path = path, .reader = shared_from_this(), .lists_steps = true};
    for (int64_t step = 0; step < std::ssize(iterations_); ++step) source.runs.push_back({{step}, path});
    if (iterations_[0].size() > 1) {
      std::vector<std::string> names;
      for (const polygraphy::Runner& runner : iterations_[0])
        names.push_back(Format("runner{} ({})", names.size(), runner.name));
      source.warnings.push_back(Format("{}: holds {}; to compare those with each other, save each to a file of its own",
                                       path.native(), Listed(names)));
    }
    NoteFilesBeside(source, [&](const Path& entry) {
      return polygraphy::NamesIteration(entry) && entry == path / entry.filename();
    });
    return source;
  }

  std::vector<polygraphy::Iteration> iterations_;
};

}  // namespace

std::shared_ptr<const Reader> PolygraphyReader() { return std::make_shared<SavedReader>(); }

}  // namespace opdiff
