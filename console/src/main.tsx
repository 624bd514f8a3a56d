import "./ui/theme.css";
import "./ui/controls.css";
import { render } from "preact";
import { watchService } from "./api/service";
import { loadSummaries } from "./chat/storage";
import { App } from "./shell/App";
import { report } from "./ui/Toasts";

void watchService();
loadSummaries().catch(report);
render(<App />, document.getElementById("app")!);
