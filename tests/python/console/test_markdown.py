"""What a model or a tool writes is shown, and never obeyed."""

from http.server import BaseHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from operations.common import says
from runs.common import call

from .common import button, enable_tools, ended, link, loopback, rule, say, visit

HOSTILE = r"""<script>window.hacked = 1</script>

<img src="HOST/img" onerror="window.hacked = 1"> <svg onload="window.hacked = 1"><image href="HOST/svg"/></svg>
<iframe src="HOST/frame"></iframe> <link rel="stylesheet" href="HOST/css"> <style>@import "HOST/import";</style>
<meta http-equiv="refresh" content="0; url=HOST/refresh"> <form action="HOST/form"><button>Approve</button></form>

![secret](HOST/markdown?q=secret) ![by reference][image] ![" onerror="window.hacked = 1](x"y)

[script](javascript:window.hacked=1) [mixed](JaVaScRiPt&#58;window.hacked=1) [data](data:text/html,hi)
[route](#/fleet) [relative](/v1/runs) [schemeless](//127.0.0.1/x) [plain](HOST/page)

$\href{javascript:window.hacked=1}{x}$ $\includegraphics{HOST/tex}$ $\ref{fleet}$ $\text{<img src=HOST/text>}$

```"><img src=HOST/fence>
</code></pre><img src="HOST/code">
```

[image]: HOST/reference
"""
ACTIVE = "script, img, image, iframe, link, style, meta, form, [onerror], [onload], [src]"

DOCUMENT = r"""# Title

It costs $5 or $10, and $x^2$ is a `Vec<T>` of <things>.

1. One

   ```python
   def f():

       return 1
   ```

2. Two

3. Three
   - [x] nested

$$
\frac{a}{b}

+ c
$$

| Left | Right |
|---|--:|
| a<br>b | **2** |

> Quoted
lazily

Setext
---

The end.
"""


@pytest.fixture
def host():
    """Stands in for a remote host, which nothing may ask."""
    hits = []

    class Host(BaseHTTPRequestHandler):
        def parse_request(self):
            hits.append(self.raw_requestline)
            return super().parse_request()

    with loopback(Host) as url:
        yield url
    assert hits == []


def test_hostile_markdown_is_inert(home, host, page):
    text = HOSTILE.replace("HOST", host)
    name = "<img src=x onerror=window.hacked=1>.svg"
    code = f"print({text!r}); open({name!r}, 'w').write('<svg onload=\"window.hacked=1\"/>')"
    rules = [
        rule("<tool_response>", text),
        {"reply": f"<think>\n{text}</think>\n\n{call('python', code=code)}"},
    ]
    service, asked = home.scripted("m", {"rules": rules}).serve(), []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, service)
    enable_tools(page, "python", Ask="none")
    ended(say(page, text))

    def check():
        main = page.get_by_role("main")
        main.get_by_role("button", name="Thought for").click()
        expect(main.locator(".markdown")).to_contain_text(["<script>window.hacked = 1</script>"] * 2)
        expect(main.get_by_role("group", name="Output")).to_contain_text("<iframe")
        expect(button(main, f"Download {name}")).to_be_visible()
        assert main.locator(ACTIVE).count() == button(main, "Approve").count() == 0
        links = main.locator(".markdown [href]").evaluate_all(
            "all => all.map(it => [it.href, it.target, it.rel])"
        )
        assert links and all(
            it[0].startswith(f"{host}/") and it[1:] == ["_blank", "noopener noreferrer"] for it in links
        )
        assert page.evaluate("window.hacked") is None

    check()
    link(page, "Show the run").click()
    expect(page.get_by_role("list", name="Timeline")).to_be_visible()
    check()
    assert [url for url in asked if not url.startswith(f"{service.http}/")] == []


def test_an_approval_shows_characters_that_would_reorder_it(home, page):
    visit(page, home.scripted("m", says(call("terminal", command="echo \u202eab\rc"))).serve())
    enable_tools(page, "terminal")
    expect(say(page, "Hi")).to_contain_text(r"echo \u{202e}ab\u{d}c")


def test_a_streamed_text_renders_as_a_whole_one_does(home, page):
    script = {
        "rules": [{"reply": DOCUMENT + "\nMore"}],
        "faults": [{"action": "hang", "after": "More"}],
        "step_ms": 3,
    }
    visit(page, home.scripted("m", script).serve())
    answer = say(page, "Hi")
    heading = answer.get_by_role("heading", name="Title").element_handle()
    expect(answer).to_contain_text("The end.\nMo")
    streamed = answer.locator(".markdown").inner_html()
    assert heading.evaluate("it => it.isConnected"), "a finished block was rendered again"
    button(page, "Stop").click()
    whole = ended(answer).locator(".markdown").inner_html()
    assert streamed.split("The end.")[0] == whole.split("The end.")[0]

    expect(answer).to_contain_text("It costs $5 or $10, and")
    expect(answer).to_contain_text("is a Vec<T> of <things>.")
    counts = {
        "ol": 1,
        "ol > li": 3,
        ".hljs-keyword": 2,
        "msup": 1,
        "mfrac": 1,
        "td br": 1,
        "td[align=right]": 1,
        "h2": 1,
    }
    assert {selector: answer.locator(selector).count() for selector in counts} == counts


def test_a_long_listing_is_whole_and_can_be_copied_while_it_streams(home, page):
    code = "".join(f"x{number} = {number}  # <b>\n\n" for number in range(250))
    script = {"rules": [{"reply": f"```python\n{code}more"}], "faults": [{"action": "hang", "after": "more"}]}
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, home.scripted("m", script).serve())
    answer = say(page, "Hi")
    expect(answer.locator(".hljs-comment")).to_have_count(250)
    expect(answer).to_contain_text("x249 = 249 # <b> m")
    button(answer, "Copy").click()
    expect(button(answer, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith(code)


def test_a_text_that_cannot_be_parsed_is_shown_as_it_is(home, page):
    visit(page, home.scripted("m", says(">" * 8000 + " deep")).serve())
    expect(ended(say(page, "Hi"))).to_contain_text("deep")
