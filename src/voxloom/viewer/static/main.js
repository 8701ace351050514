// The page of `voxloom view --serve`.

import { Connection } from "./connection.js";
import { Notices, startPage } from "./notices.js";
import { showViewer } from "./viewer.js";

const LOST = "The server does not answer, so no more detail can be loaded. Start it again, and open its new address.";

startPage(async () => {
  const notices = new Notices();
  const connection = new Connection((lost) => notices.set("server", lost ? LOST : ""));
  showViewer(await connection.call("scene"), connection, notices);
  void connection.watch(
    () => {},
    (error) => notices.report(error),
  );
});
