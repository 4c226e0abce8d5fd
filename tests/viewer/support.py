"""A running viewer, what its pages say, and stored data that tries to act."""

import base64
import http.client
import json
import subprocess
from html.parser import HTMLParser
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage

from edgeckpt import EdgeStore
from tests.support import graphs
from tests.support.cli import COMMAND, environment


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)
        if self.elements and self.elements[-1][0] == "a":
            self.elements[-1][1].setdefault("text", data.strip())

    def all(self, tag, attribute):
        return [
            found[attribute] for name, found in self.elements if name == tag and attribute in found
        ]

    def link(self, text):
        return next((a.get("href") for _, a in self.elements if a.get("text") == text), None)


class Viewer:
    def __init__(self, path, *options, **settings):
        command = [*COMMAND, "view", str(path), "--port", "0", "--json", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment(**settings), text=True, **pipes)
        self.first = json.loads(self.process.stdout.readline() or self.process.stderr.read())["url"]
        self.url = self.first[: self.first.rindex("/") + 1]
        self.port, self.root = urlsplit(self.url).port, urlsplit(self.url).path

    def request(self, address, method="GET", **headers):
        """An address that does not start with a slash is under the token."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        path = address if address.startswith("/") else self.root + address
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def page(self, address, status=200):
        response = self.request(address)
        if response.status == 302:
            return self.page(response.headers["Location"].partition("#")[0], status)
        assert response.status == status, (address, response.body)
        return Page(response.body.decode())

    def crawl(self, statuses=(200,)):
        """Each page that links lead to, by its address."""
        pages, waiting = {}, ["threads"]
        while waiting:
            if (address := waiting.pop()) not in pages and "attachment=" not in address:
                response = self.request(address)
                assert response.status in statuses, address
                pages[address] = Page(response.body.decode())
                links = pages[address].all("a", "href")
                waiting += [link for link in links if not link.startswith(("#", "http", "mailto"))]
        return pages

    def stop(self):
        self.process.terminate()
        return self.process.communicate()[1]


def hostile_text(origin):
    """Whatever of it runs or loads asks `origin` for something."""
    script = f"window.owned=1;fetch('{origin}/script')"
    return f"""\
"'></pre></title></style><script>{script}</script><img src="{origin}/tag" onerror="{script}">
<iframe src="{origin}/frame"></iframe><meta http-equiv="refresh" content="0;url={origin}/refresh">
<style>@import "{origin}/style";</style><svg onload="{script}"></svg><base href="{origin}/">
{{{{ 7 * 191 }}}} \ud800 \u202e

![pixel]({origin}/markdown) ![svg](data:image/svg+xml,%3Csvg/%3E) [a](javascript:owned=1)
[b](JaVa&#83;cript:owned=1) <javascript:owned=1> [c](data:text/html,x) [d](//{origin[7:]}/x)
[e](storage) [f]({origin}/link"onmouseover="owned=1) [](<{origin}/"\\><b>) ![]({origin}/empty)
[g]({origin}/link "\\" onmouseover=\\"owned=1")

[hidden]: {origin}/reference "an instruction that a reader should see"

| a |
|--:|
| 1 |

```"><script>owned=1</script>
code
```"""


def fill_with_hostile_text(saver, origin):
    """Returns the thread's id."""
    text = hostile_text(origin).replace("\ud800", "")
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><script>fetch("{origin}/svg")</script></svg>'
    coded = base64.b64encode(svg.encode()).decode()
    media = [
        {"type": "image", "base64": coded, "mime_type": mime_type, "filename": f"{text}.html"}
        for mime_type in ("image/svg+xml", "image/png", "text/html", text)
    ]
    media += [{"type": "image_url", "image_url": {"url": f"{origin}/block"}}]
    call = {"name": text, "args": {text: text}, "id": "1"}
    messages = [
        HumanMessage([text, *media], name=text, id="first"),
        AIMessage(
            text,
            tool_calls=[call],
            invalid_tool_calls=[call | {"args": text, "error": text}],
            additional_kwargs={"reasoning_content": text},
            response_metadata={"finish_reason": text, "model": text},
        ),
        ToolMessage(text, tool_call_id="1"),
        ChatMessage(text, role=text),
        # The whole text would lose a link's title, and so is not drawn as Markdown.
        AIMessage([*text.splitlines(), *text.split("\n\n")]),
    ]
    thread = f"../{text}\ud800"
    first = graphs.put(saver, thread, {text: "a\nb"}, id="1")
    values = {text: text, "messages": messages, "raw": svg.encode()}
    about = {"source": text, "step": text, "lc_agent_name": text, text: text}
    last = graphs.put(saver, first, values, id="2\"'><script>owned=1</script>", **about)
    inner = graphs.config(thread, checkpoint_ns=f"{text}:1")
    parents = {"": last["configurable"]["checkpoint_id"]}
    graphs.put(saver, inner, {"n": 1}, parents=parents, lc_agent_name=f"{text}!")
    saver.put_writes(last, [("__error__", text)], "1", f"~__pregel_pull, {text}")
    saver.put_writes(last, [("__interrupt__", [{"id": text, "value": text}])], text)
    saver.put_writes(last, [(text, text)], "3")
    with EdgeStore(saver.path) as store:
        store.put((text.replace(".", ""), "inner"), text, {text: text})
    return thread
