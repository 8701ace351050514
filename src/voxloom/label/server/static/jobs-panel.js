// The two things that take a while: training a network, and writing the labelled scans.

import { button, element, fill, section } from "../../../viewer/static/dom.js";
import { counted, whole } from "../../../viewer/static/format.js";

/** @import {Labeller} from "./labeller.js" */
/** @import {Job, Status} from "./types.js" */

export class JobsPanel {
  /** @param {Labeller} labeller */
  constructor(labeller) {
    const steps = element("input", { type: "number", min: "1", max: "10000000", value: "500", required: true });
    const start = () => steps.reportValidity() && labeller.change("train", { steps: steps.valueAsNumber });
    const train = button({ className: "grow" }, start, "Train a network");
    const stop = button({ className: "grow" }, () => labeller.change("stop_training"), "Stop training");
    const write = button({}, () => labeller.change("write"), "Write the labelled scans");
    const [training, writing] = [0, 1].map(() => element("div", { className: "job", role: "status" }));
    const length = element("label", { className: "option" }, steps, "steps");
    this.element = section(
      "Results",
      element("div", { className: "row" }, train, stop, length),
      training,
      write,
      writing,
    );
    this.element.className = "jobs";

    /** @type {Status | null} */
    let shown = null;
    labeller.onChange(() => {
      const { status } = labeller;
      if (status === shown) return;
      shown = status;
      train.hidden = steps.disabled = status.training?.state === "running";
      stop.hidden = !train.hidden;
      write.disabled = status.writing?.state === "running";
      show(training, status.training, trainingWords);
      show(writing, status.writing, (job) => writingWords(job, status.version));
    });
  }
}

/** @type {(place: HTMLElement, job: Job | null, words: (job: Job) => string) => void} */
function show(place, job, words) {
  place.hidden = !job;
  if (!job || (job.state !== "running" && place.textContent === words(job))) return;
  place.dataset.state = job.state;
  fill(place, job.state === "running" && element("progress", { max: job.total, value: job.done }), words(job));
}

/** @param {Job} job */
function trainingWords({ state, done, total, folder, message }) {
  if (state === "running")
    return `${done ? `Step ${whole(done)} of ${whole(total)}` : "Starting"}. You can go on labelling.`;
  if (state === "finished") return `Trained. The model is in ${folder}`;
  return state === "stopped" ? "Training was stopped." : `Training failed. ${message}`;
}

/** @type {(job: Job, version: number) => string} */
function writingWords({ state, done, total, folder, message, version }, now) {
  if (state === "running") return `Writing scan ${whole(Math.min(done + 1, total))} of ${whole(total)}`;
  if (state === "failed") return `Writing failed. ${message}`;
  return `Wrote ${counted(total, "scan")} to ${folder}${version === now ? "" : "\nThe labels have changed since."}`;
}
