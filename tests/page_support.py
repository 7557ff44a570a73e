"""Reads a report: as text, and in headless Chromium through its DevTools pipe."""

import base64
import html
import json
import os
import re
import select
import subprocess
from pathlib import Path


class Page:
    """The template leaves no `<` in a name, so patterns can take it apart."""

    def __init__(self, path="report.html"):
        self.html = Path(path).read_text()

    def parts(self, pattern, within=None):
        return re.findall(pattern, self.html if within is None else within, re.DOTALL)

    def section(self, name):
        return text(self.parts(f'<section id="{name}">(.*?)</section>')[0])

    def tiles(self):
        found = self.parts(r"<dt>([^<]*)</dt><dd[^>]*>([^<]*)</dd><dd[^>]*>([^<]*)</dd>")
        return {label: (value, text(note)) for label, value, note in found}

    def table(self, opening='id="table"'):
        """The rows of all such tables, each by its headings."""
        found = []
        for table in self.parts(f"<table {opening}>(.*?)</table>"):
            rows = [re.split("<t[dh][^>]*>", row)[1:] for row in re.split("<tr[^>]*>", table)[1:]]
            heads, *rows = [[text(cell) for cell in row] for row in rows]
            found += [dict(zip(heads, row, strict=False)) for row in rows]
        return found

    def total(self, column):
        return sum(int(row[column].replace(",", "") or 0) for row in self.table())

    def steps(self):
        """By title, each step's `options`, `recipe` and `command`."""
        found = {}
        for step in self.parts("<li><div><h3>(.*?)</li>"):
            blocks = self.parts(r'<pre class="(\w+)">(.*?)</pre>', step)
            found[text(step.split("</h3>")[0])] = {kind: text(words) for kind, words in blocks}
        return found


def text(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup)).strip()


class Browser:
    FLAGS = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        " --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe"
    )

    def __init__(self, program, folder):
        flags = [*self.FLAGS.split(), f"--user-data-dir={folder}"]
        # Chromium's sandbox does not start for root.
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        # It listens on descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.events, self.session, self.calls = b"", [], {}, 0
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium is silent"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path, width=1200, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self.heard("Page.loadEventFired"):
            self.receive()

    def value(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def mouse(self, selector, *actions):
        """Acts on the middle of an element."""
        x, y = self.value(f"""{{
            const element = document.querySelector({selector!r});
            element.scrollIntoView({{block: "center", inline: "center"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        for action in actions:
            self.call(
                "Input.dispatchMouseEvent", type=action, x=x, y=y, button="left", clickCount=1
            )

    def click(self, selector):
        self.mouse(selector, "mousePressed", "mouseReleased")

    def complaints(self):
        """Script errors, breaches of the page's policy, dialogs, and requests beyond its own."""
        kinds = ("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")
        found = [event for kind in kinds for event in self.heard(kind)]
        return found + self.heard("Network.requestWillBeSent")[1:]

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
