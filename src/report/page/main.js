// Starts the page, and keeps its views in step with the address.
import { choose, readAddress, watchAddress } from "./address.js";
import { ChartView } from "./chart.js";
import { byId, goTo } from "./dom.js";
import { showFindings } from "./findings.js";
import { InsideView } from "./inside.js";
import { showModels } from "./models.js";
import { OperatorView } from "./operator.js";
import { showOverview } from "./overview.js";
import { readBlocks } from "./packing.js";
import { PortView } from "./port.js";
import { showRankMap } from "./rank_map.js";
import { NONE, Run } from "./run.js";
import { TableView } from "./table.js";
import { TreeView } from "./tree.js";

const SECTIONS = ["along", "operators", "inside", "tensors"];

// An address may have been edited, or be another report's.
const indexBelow = (text, count) => (/^\d+$/.test(text) && Number(text) < count ? Number(text) : undefined);

function runNumber({ runs, result }, address) {
  const first = runs.findIndex(({ name }) => name === result.findings[0]?.run);
  return [indexBelow(address.run, runs.length), first, 0].find((number) => runs[number]?.kept);
}

// The address, with an operator and a tensor of the run in place of its own texts.
function resolveChoice(run, address) {
  const named = address.name ? run.names.indexOf(address.name) : NONE;
  const op = indexBelow(address.op, run.ops.count) ?? (named === NONE ? run.firstChoice() : named);
  if (op === NONE) return { ...address, op, tensor: NONE };
  const place = indexBelow(address.tensor, run.ops.tensorCount[op]);
  const usual = run.marks.find((mark) => mark.op === op)?.tensor ?? run.shownTensor[op];
  return { ...address, op, tensor: place === undefined ? usual : run.firstTensor[op] + place };
}

class Page {
  #report;
  #views;
  #run;
  #reading; // The number of the run that was last asked for, and its promise.

  constructor(report) {
    this.#report = report;
    const chart = new ChartView(report.result.rounding);
    this.#views = [chart, new PortView(), new TreeView(), new OperatorView(), new InsideView(), new TableView()];
  }

  async update() {
    const number = runNumber(this.#report, readAddress());
    if (number === undefined) return;
    if (this.#reading?.number !== number) this.#reading = { number, run: Run.read(number, this.#report) };
    const run = await this.#reading.run;
    if (run.number !== this.#reading.number) return;
    if (run !== this.#run) {
      this.#run = run;
      document.body.dataset.run = byId("run").value = number;
      for (const view of this.#views) view.setRun(run);
    }
    this.#show(resolveChoice(run, readAddress()));
  }

  // Views make their links and buttons anew, and the keyboard must not lose its place.
  #show(choice) {
    const focused = document.activeElement;
    const region = focused.parentElement?.closest("[tabindex]");
    for (const view of this.#views) view.show(choice);
    if (!focused.isConnected) (byId(focused.id) ?? byId(region?.id))?.focus({ preventScroll: true });
    if (SECTIONS.includes(choice.at)) goTo(choice.at);
  }
}

function showTrouble(error) {
  byId("trouble").hidden = false;
  byId("trouble").textContent = `This report cannot be shown (${error}). The file may be damaged, or the browser old.`;
  console.error(error);
}

async function start() {
  const [{ head: report }] = await readBlocks("report");
  showOverview(report);
  showModels(report.result.models);
  showRankMap(report);
  await showFindings(report);
  for (const button of document.querySelectorAll("[data-goes-to]")) {
    button.addEventListener("click", () => goTo(button.getAttribute("data-goes-to")));
  }
  byId("run").addEventListener("change", ({ target }) => choose({ run: target.value, op: "", tensor: "" }));
  const page = new Page(report);
  watchAddress(() => page.update().catch(showTrouble));
  await page.update();
}

start().catch(showTrouble).finally(() => document.body.dataset.ready = "");
