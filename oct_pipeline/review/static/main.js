// Starting the page.

import { json } from "./api.js";
import { startBscan } from "./bscan.js";
import { startChanges } from "./changes.js";
import { startControls } from "./controls.js";
import { startDecisions } from "./decisions.js";
import { $ } from "./dom.js";
import { startEnFace } from "./enface.js";
import { startHeader } from "./header.js";
import { startHistory } from "./history.js";
import { startMeasurements } from "./measurements.js";
import { cover } from "./navigation.js";
import { startPointer } from "./pointer.js";
import { startQueue } from "./queue.js";
import { startRail } from "./rail.js";
import { startReader } from "./reader.js";
import { set } from "./state.js";
import { startStatus } from "./status.js";
import { startVisits } from "./visits.js";

cover("Loading…");
try {
  const session = await json("session");
  set({ session });
  $("folder").textContent = session.folder;
  $("why").maxLength = session.limits.reason;
  $("reach").max = session.limits.reach;
  startReader();
  startControls();
  startChanges();
  startDecisions();
  startBscan();
  startPointer();
  startRail();
  startEnFace();
  startHeader();
  startMeasurements();
  startHistory();
  startVisits();
  await startQueue();
  startStatus();
} catch (error) {
  cover(error.message);
}
