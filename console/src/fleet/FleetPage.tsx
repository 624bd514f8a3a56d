import { fleet, isOnline } from "../api/service";
import { duration, rate } from "../ui/format";
import { Devices } from "./Devices";
import { Models } from "./Models";
import { Plot } from "./Plot";
import { PullForm } from "./PullForm";
import { samples } from "./samples";
import { Workers } from "./Workers";
import "./fleet.css";

export function FleetPage() {
  const state = fleet.value;
  const { now, tokensPerSecond, firstTokenMs } = samples.value;
  return (
    <div class="page">
      <h1>Fleet</h1>
      {state && (
        <div class={isOnline.value ? "sections" : "sections stale"}>
          <div class="plots">
            <Plot title="Tokens a second" shape="line" points={tokensPerSecond} now={now} format={rate} />
            <Plot
              title="Time to first token"
              shape="dots"
              points={firstTokenMs}
              now={now}
              format={duration}
            />
          </div>
          <section>
            <h2>Memory</h2>
            <Devices devices={state.devices} />
          </section>
          <section>
            <h2>Workers</h2>
            <Workers fleet={state} />
          </section>
          <section>
            <h2>Models</h2>
            {state.admin ? (
              <PullForm />
            ) : (
              <p class="muted">Only an admin key can pull, load, unload or remove models.</p>
            )}
            <Models fleet={state} />
          </section>
        </div>
      )}
    </div>
  );
}
