// What holds for all runs: the verdict, what was not compared, and how the report was made.
import { byId, facts, fill, folded, make } from "./dom.js";
import { evidenceLines } from "./findings.js";
import { real } from "./packing.js";
import { STATES, toned } from "./states.js";
import { counted, errorText, grouped, shortened } from "./words.js";

const MESSAGES_OPEN = 10;
const VERDICT_STATES = {
  identical: "identical",
  rounding: "rounding",
  different: "faulty",
  incomplete: "not_compared",
};

function tallyText({ counts, loose, largestError, largestErrorTensor, verdict }) {
  const others = {
    not_compared: "not compared",
    target_only: "only in the target",
    golden_only: "only in the golden",
    ignored: "ignored",
  };
  const parts = Object.keys(others).filter((state) => counts[state] > 0).map((state) =>
    `, ${grouped(counts[state])} ${others[state]}`
  );
  const later = counted(counts.inheriting, loose ? "later tensor" : "later operator");
  const largest = real(largestError);
  return [
    `${counted(counts.compared, "tensor")} compared${parts.join("")}.`,
    counts.inheriting > 0 && ` ${later} ${counts.inheriting === 1 ? "inherits" : "inherit"} the error.`,
    verdict !== "different" && largest > 0 &&
    [` The largest error is ${errorText(largest)}, in `, make("code", {}, shortened(largestErrorTensor)), "."],
  ];
}

function showVerdict({ result, target, golden }) {
  const { shape, tone } = STATES[VERDICT_STATES[result.verdict]];
  document.title = `opdiff: ${result.headline}`;
  fill(
    byId("verdict"),
    make("h1", {}, make("span.mark", { ...toned(tone), "aria-hidden": true }, shape), result.headline),
    make("p", {}, tallyText(result)),
    make(
      "p.hint",
      {},
      ["The target ", make("code", {}, target), " is the run under test, and the golden ", make("code", {}, golden)],
      " is trusted. An error is |target − golden| / |golden|",
      result.statisticsAlone ? ", here of statistics alone, which miss misplaced and few wrong elements." : ".",
    ),
  );
}

function messageCard(title, messages, count) {
  const list = (some) => make("ul", {}, some.map((text) => make("li", {}, shortened(text, 2000))));
  const rest = () => list([...messages.slice(MESSAGES_OPEN), ...count > messages.length ? ["See summary.json."] : []]);
  return count > 0 && make(
    "div.notice.stack",
    {},
    make("h2", {}, title),
    list(messages.slice(0, MESSAGES_OPEN)),
    count > MESSAGES_OPEN && folded(`${grouped(count - MESSAGES_OPEN)} more`, rest),
  );
}

function showMessages({ gaps, warnings, counts, explained, layouts }) {
  const explanation = ({ op, run, lines }) =>
    make("div.card.stack", {}, make("h3.name.long", {}, op), make("p.hint", {}, run), evidenceLines(lines));
  fill(
    byId("messages"),
    messageCard("Layout", layouts, layouts.length),
    messageCard("Not compared", gaps, counts.gaps),
    messageCard("Warnings", warnings, counts.warnings),
    explained.length > 0 && [make("h2", {}, "Explained"), explained.map(explanation)],
  );
}

function showAbout({ version, target, golden, options }) {
  const code = (text) => make("code", {}, text);
  fill(
    byId("about"),
    facts([
      ["made by", `opdiff ${version}`],
      ["target", code(target)],
      ["golden", code(golden)],
      ["options", options.length > 0 ? code(options.flat().join(" ")) : "none"],
    ]),
  );
}

function showRuns({ runs, result }) {
  const faulty = new Set(result.findings.flatMap((finding) => [finding, ...finding.places].map(({ run }) => run)));
  const option = ({ name, kept }, number) => {
    const remarks = [faulty.has(name) && ` ${STATES.faulty.shape} faulty`, !kept && " (left out)"];
    return make("option", { value: number, disabled: kept ? undefined : "" }, name || `run ${number + 1}`, remarks);
  };
  fill(byId("run"), runs.map(option));
  byId("run-choice").hidden = runs.length < 2;
  const leftOut = runs.filter(({ kept }) => !kept).length;
  byId("left-out").hidden = leftOut === 0;
  byId("left-out").textContent =
    `To keep this file small, the details of ${grouped(leftOut)} of ${counted(runs.length, "run")} are left out, ` +
    "those without findings first. The verdict and tensors.csv cover them all. To see one here, compare it alone, " +
    "as with --steps and --ranks.";
}

export function showOverview(report) {
  showVerdict(report);
  showMessages(report.result);
  showRuns(report);
  showAbout(report);
}
