import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EVAL = {"split": "eval"}


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def task_ids(env, split, count=None):
    seeds = range(count or env.num_tasks(split))
    return [env.reset(seed, {"split": split})[1]["task_id"] for seed in seeds]


@contextmanager
def serving(answer):
    """A server on loopback. `answer(path, body)` returns the status, the content and headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, content, *headers = answer(self.path, json.loads(body or "null"))
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in ({"content-length": len(data)} | dict(*headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that gave up waiting is expected.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def item(asin, name, **fields):
    """A product as WebShop's files hold it."""
    return {
        "asin": asin,
        "name": name,
        "query": "Mugs ",
        "product_category": "Home \u203a Kitchen \u203a Mugs",
        "full_description": "",
        "small_description": [""],
        "pricing": "$12.50",
        "customization_options": "",
    } | fields


def write_shop(folder, items=None, suffix="_1000"):
    """A small shop whose first product has six goals."""
    options = {
        "Color": [{"value": " Navy/White"}, {"value": "Red"}],
        "Size": [{"value": "S"}, {"value": "M"}, {"value": "XL"}],
        "Style": None,
    }
    lamp = {"query": "lamps", "product_category": "Home \u203a Lighting"}
    items = items or [
        item(
            "MUG",
            "Stoneware Mug",
            customization_options=options,
            full_description="Fired twice.",
            small_description=["Dishwasher safe ", "", "Holds tea"],
        ),
        item("LAMP", "Desk Lamp", pricing="$20.00 - $1,030.00", **lamp),
        item("MUGLAMP", "Mug Lamp", pricing="", **lamp),
        *(item(f"CUP{n:02}", "Paper Cup") for n in reversed(range(12))),
    ]
    wish = {"instruction": "Find me mugs", "instruction_attributes": ["dishwasher safe"]}
    human = {"instruction_attributes": ["dishwasher safe"], "instruction_options": ["dark red"]}
    files = {
        f"items_shuffle{suffix}.json": items,
        f"items_ins_v2{suffix}.json": {"MUG": {"attributes": ["hand made"], **wish}},
        "items_human_ins.json": {
            "MUG": [
                human | {"instruction": "a red mug."},
                human | {"instruction": "a mug, in red"},
                human | {"instruction": "anything", "instruction_attributes": []},
            ],
            "ELSEWHERE": [human | {"instruction": "a hat"}],
        },
        "title_nouns.json": {i["asin"]: str(i.get("name")).lower().split() for i in items},
        "colours.json": ["navy", "red", "white"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder
