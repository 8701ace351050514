// The page of `voxloom label serve`.

import { Connection } from "../../../viewer/static/connection.js";
import { element, fill } from "../../../viewer/static/dom.js";
import { Notices, startPage } from "../../../viewer/static/notices.js";
import { Workspace } from "../../../viewer/static/workspace.js";
import { Card } from "./card.js";
import { ClassesPanel } from "./classes-panel.js";
import { JobsPanel } from "./jobs-panel.js";
import { Labeller } from "./labeller.js";
import { ScanView } from "./scan-view.js";
import { SelectionTools } from "./selection-tools.js";

const LOST =
  "The server does not answer, so nothing more can be saved. All that was shown as saved is on disk. " +
  "Start the same command again, and open its new address.";

startPage(async () => {
  const [notices, who] = [new Notices(), identity()];
  const connection = new Connection((lost) => notices.set("server", lost ? LOST : ""), { who });
  const workspace = new Workspace(connection, notices);
  /** @type {{scans: string[], dataset: string}} */
  const pool = await connection.call("pool");
  document.title = `${pool.dataset} · voxloom`;

  const labeller = new Labeller(connection, notices, await connection.call("status"));
  const view = new ScanView(workspace, labeller, pool.scans);
  new SelectionTools(workspace, labeller);
  const card = new Card(workspace, labeller);
  const classes = new ClassesPanel(workspace, labeller);
  workspace.stage.element.append(card.element);
  const heading = element("header", {}, element("h1", {}, pool.dataset), classes.summary);
  const parts = [classes.element, workspace.colors.element, view.element];
  fill(workspace.side, heading, ...parts, new JobsPanel(labeller).element);

  labeller.start((scan) => view.open(scan));
  addEventListener("pagehide", () => navigator.sendBeacon("api/leave", JSON.stringify({ who })));
  addEventListener("pageshow", (event) => event.persisted && location.reload());
});

/**
 * This tab's name, which a reload keeps. It is out of storage while the page is open, since a duplicated tab gets a
 * copy of the storage, and must be someone else.
 */
function identity() {
  const who = sessionStorage.getItem("who") ?? crypto.randomUUID();
  sessionStorage.removeItem("who");
  addEventListener("pagehide", () => sessionStorage.setItem("who", who));
  return who;
}
