import { signal } from "@preact/signals";
import { Monitor, Moon, Sun } from "lucide-preact";
import { Button } from "../ui/Button";

const ITEM = "drover.theme";
const THEMES = {
  system: { icon: Monitor, next: "light" },
  light: { icon: Sun, next: "dark" },
  dark: { icon: Moon, next: "system" },
} as const;

const stored = localStorage.getItem(ITEM);
const theme = signal<keyof typeof THEMES>(stored === "light" || stored === "dark" ? stored : "system");

theme.subscribe((name) => {
  document.documentElement.dataset.theme = name;
  localStorage.setItem(ITEM, name);
});

export function ThemeButton() {
  const { icon, next } = THEMES[theme.value];
  return <Button icon={icon} label={`Theme: ${theme.value}`} onClick={() => (theme.value = next)} />;
}
