#include "report/run_shares.h"

namespace opdiff {

RunsObserver ObserveFor(ShareSink& sink, WorkerPool& pool) {
  return [&sink, &pool](const MeasuredRuns& runs, const Diagnosis& diagnosis, bool in_turn) -> Handover {
    std::vector<TableRows> held;
    // A run of any size may come in turn, so its rows are not held.
    MakeTableRows(runs, diagnosis, pool, [&](const TableRows& rows) {
      if (!rows.csv.bytes().empty()) in_turn ? sink.AddRows(rows) : held.push_back(rows);
    });
    RunPage page = ListRun(runs, diagnosis);
    if (sink.HasRoomFor(page.blamed)) FillPage(runs, diagnosis, pool, page);
    return [&sink, held = std::move(held), page = std::move(page)] {
      for (const TableRows& rows : held) sink.AddRows(rows);
      sink.AddPage(page);
    };
  };
}

}  // namespace opdiff
