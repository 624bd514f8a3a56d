import { defineConfig } from "vite";

const service = "http://127.0.0.1:7430";

export default defineConfig({
  build: {
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 600,
    license: { fileName: "assets/licenses.txt" },
    modulePreload: { polyfill: false },
    // The first with `light-dark()` and popovers.
    target: ["chrome123", "firefox125", "safari17.5"],
  },
  // Temml brings a font for script capitals, and the content security policy allows no fonts.
  css: {
    postcss: {
      plugins: [{ postcssPlugin: "no-fonts", AtRule: { "font-face": (rule) => void rule.remove() } }],
    },
  },
  // `Host` is passed on, so the service takes the page for its own.
  server: { proxy: { "/v1/": { target: service }, "/api/": { target: service } } },
});
