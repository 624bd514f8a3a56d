import { duration } from "../ui/format";
import { MAX_INTERVAL_MS, type Point, WINDOW_MS } from "./samples";

interface Props {
  title: string;
  points: Point[];
  now: number;
  format: (value: number) => string;
  /** A rate is a line. Separate answers are dots. */
  shape: "line" | "dots";
}

/** The least of 1, 2, 5, 10, 20… that holds the value. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 5].find((step) => step * power >= value) ?? 10) * power;
}

function unbroken(points: Point[]): Point[][] {
  const stretches: Point[][] = [];
  points.forEach((point, index) => {
    if (point.at - (points[index - 1]?.at ?? 0) > MAX_INTERVAL_MS) stretches.push([]);
    stretches.at(-1)?.push(point);
  });
  return stretches;
}

export function Plot({ title, points, now, format, shape }: Props) {
  const top = roundUp(Math.max(10, ...points.map(({ value }) => value)));
  const x = ({ at }: Point) => (100 - ((now - at) / WINDOW_MS) * 100).toFixed(2);
  const place = (point: Point) => `${x(point)},${(100 - (point.value / top) * 100).toFixed(2)}`;
  const lines = shape === "line" ? unbroken(points) : [];
  const latest = points.at(-1);
  return (
    <figure class="card plot" aria-label={title}>
      <figcaption>
        {title}
        <strong>{latest ? format(latest.value) : "–"}</strong>
      </figcaption>
      <div class="y-axis" aria-hidden>
        <span>{format(top)}</span>
        <span>0</span>
      </div>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden>
        <path class="grid" d="M0,0H100M0,50H100M0,100H100" />
        {lines.map((line, index) => (
          <g key={index}>
            <path class="area" d={`M${x(line[0]!)},100L${line.map(place).join("L")}V100Z`} />
            <path class="line" d={`M${line.map(place).join("L")}`} />
          </g>
        ))}
        {shape === "dots" &&
          points.map((point) => (
            <path key={point.at} class="dot" d={`M${place(point)}h0.001`}>
              <title>{format(point.value)}</title>
            </path>
          ))}
      </svg>
      <div class="x-axis" aria-hidden>
        <span>{duration(WINDOW_MS)} ago</span>
        <span>now</span>
      </div>
    </figure>
  );
}
