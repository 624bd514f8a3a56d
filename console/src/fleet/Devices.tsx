import type { Device } from "../api/types";
import { bytes } from "../ui/format";

const COLOURS = 6;

/** A model has one colour on every device. */
export function Devices({ devices }: { devices: Device[] }) {
  const names = [...new Set(devices.flatMap(({ models }) => models.map(({ model }) => model)))].sort();
  const colourOf = (model: string) => `var(--series-${names.indexOf(model) % COLOURS})`;
  return (
    <div class="card rows">
      {devices.map((device) => (
        <DeviceBar key={device.name} device={device} colourOf={colourOf} />
      ))}
    </div>
  );
}

function DeviceBar({ device, colourOf }: { device: Device; colourOf: (model: string) => string }) {
  const shares = device.models.map((it) => ({ name: it.model, size: it.bytes, colour: colourOf(it.model) }));
  const held = shares.reduce((sum, { size }) => sum + size, 0);
  const other = device.total_bytes - device.free_bytes - held;
  if (other > 0) shares.push({ name: "Other programs", size: other, colour: "var(--series-other)" });
  return (
    <div class="device" role="group" aria-label={device.name}>
      <div class="line-up">
        <strong>{device.name.replace(":", " ").toUpperCase().replace("METAL", "Metal")}</strong>
        <span class="muted">
          {bytes(device.free_bytes)} free of {bytes(device.total_bytes)}
        </span>
      </div>
      <div class="memory" aria-hidden>
        {shares.map(({ name, size, colour }) => (
          <span
            key={name}
            title={name}
            style={{ width: `${(size / device.total_bytes) * 100}%`, background: colour }}
          />
        ))}
      </div>
      <ul class="legend">
        {shares.map(({ name, size, colour }) => (
          <li key={name}>
            <i style={{ background: colour }} />
            <span class="clipped">{name}</span>
            <span class="muted">{bytes(size)}</span>
          </li>
        ))}
      </ul>
    </div>
  );
}
