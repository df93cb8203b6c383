// A card for each finding, with the screen's lines and a heat map.
import { linkTo } from "./address.js";
import { byId, facts, fill, folded, make } from "./dom.js";
import { heatMap } from "./heat_map.js";
import { readHead } from "./run.js";
import { toned } from "./states.js";
import { counted, grouped } from "./words.js";

const FINDINGS_OPEN = 5;

export function evidenceLines(lines) {
  const tags = { next: "span.next", "called at": "code", "seen at": "code", golden: "code" };
  return facts(lines.map(([label, text]) => [label, make(tags[label] ?? "span", {}, text)]));
}

export function stackList(stack) {
  const frame = ([place, code]) => make("li", {}, make("span.hint", {}, place), " ", make("code", {}, code));
  return make("ol", {}, stack.map(frame));
}

class Findings {
  #report;
  #heads = new Map();

  constructor(report) {
    this.#report = report;
  }

  // Nothing if the place's run was left out.
  async #locate(place) {
    const run = this.#report.runs.findIndex(({ name }) => name === place.run);
    if (!this.#report.runs[run]?.kept) return undefined;
    if (!this.#heads.has(run)) this.#heads.set(run, readHead(run));
    const { marks, insides } = await this.#heads.get(run);
    const mark = marks.find(({ op, tensor }) => op === place.op && tensor === place.tensor);
    const inside = mark && insides.find(({ at }) => at.op === mark.at.op && at.tensor === mark.at.tensor);
    if (!mark) return { address: { run, op: "", name: place.op } };
    return { address: { run, ...mark.at }, stack: mark.stack, inside };
  }

  #placeList(finding) {
    const items = finding.places.map((place) => {
      const name = make("code", {}, place.tensor);
      this.#locate(place).then((found) =>
        found && fill(name, linkTo({ ...found.address, at: "operators" }, place.tensor))
      );
      return make("li", {}, name, " ", make("span.hint", {}, place.run));
    });
    return make("ul", {}, items, finding.placeCount > items.length && make("li", {}, "summary.json lists the rest"));
  }

  async card(finding, index) {
    const { address, stack, inside } = await this.#locate(finding) ?? {};
    const title = make("h3.long", {}, make("span.number", {}, index + 1), make("span.name", {}, finding.op));
    const sameInGolden = finding.goldenOps.length === 1 && finding.goldenOps[0] === finding.op;
    const golden = () => make("ul", {}, finding.goldenOps.map((name) => make("li.name", {}, name)));
    const links = address && make(
      "div.controls",
      {},
      linkTo({ ...address, at: "operators" }, "Open the operator"),
      inside && linkTo({ ...address, at: "inside" }, "Look inside the tensor"),
    );
    const words = make(
      "div.stack",
      {},
      title,
      make("p.hint", {}, [finding.run, sameInGolden && "the same name in the golden"].filter(Boolean).join("; ")),
      evidenceLines(finding.lines),
      finding.goldenOps.length > 4 &&
        folded(`All ${grouped(finding.goldenOps.length)} of the golden's operators`, golden),
      stack?.length > 0 && folded("Call stack, innermost first", () => stackList(stack)),
      finding.placeCount > 0 && folded(counted(finding.placeCount, "other place"), () => this.#placeList(finding)),
      links,
    );
    const against = inside?.replay ? "a replay of its own inputs" : "the golden";
    const caption = make("figcaption.hint", {}, `Where ${finding.label} differs from ${against}`);
    const heat = inside && heatMap(inside.replay ?? inside.golden, 0, caption);
    return make("article.card.finding", toned("faulty"), words, heat);
  }
}

export async function showFindings(report) {
  const { findings, counts } = report.result;
  const maker = new Findings(report);
  const cards = (first, end) => Promise.all(findings.slice(first, end).map((one, i) => maker.card(one, first + i)));
  const rest = () => {
    const list = make("div.stack", {});
    const beyond = counts.findings > findings.length && make("p.hint", {}, "summary.json lists the rest.");
    cards(FINDINGS_OPEN).then((made) => fill(list, made, beyond));
    return list;
  };
  const more = counts.findings - FINDINGS_OPEN;
  fill(byId("findings"), await cards(0, FINDINGS_OPEN), more > 0 && folded(counted(more, "more finding"), rest));
}
