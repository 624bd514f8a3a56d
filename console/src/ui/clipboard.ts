export async function copy(text: string) {
  if (window.isSecureContext) return navigator.clipboard.writeText(text);
  // Plain HTTP to another machine has no Clipboard API.
  const fill = (event: ClipboardEvent) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}
