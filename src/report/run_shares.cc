#include "report/run_shares.h"

namespace opdiff {

RunsObserver ObserveFor(ShareSink& sink, WorkerPool& pool) {
  return [&sink, &pool](const MeasuredRuns& runs, const Diagnosis& diagnosis, bool in_turn) -> Handover {
    std::vector<CsvRows> held;
    // A run of any size may come in turn, so its rows are not held.
    std::vector<StateCell> open = MakeTableRows(runs, diagnosis, pool, [&](const CsvRows& rows) {
      if (!rows.bytes().empty()) in_turn ? sink.AddRows(rows) : held.push_back(rows);
    });
    RunPage page = ListRun(runs, diagnosis);
    if (sink.HasRoomFor(page.blamed)) FillPage(runs, diagnosis, pool, page);
    return [&sink, run = runs.id, open = std::move(open), held = std::move(held), page = std::move(page)] {
      for (const CsvRows& rows : held) sink.AddRows(rows);
      sink.EndRows(run, open);
      sink.AddPage(page);
    };
  };
}

}  // namespace opdiff
