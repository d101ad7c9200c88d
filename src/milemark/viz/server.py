"""The viewer's server: a few fixed files and three queries, for pages of its own origin only."""

import json
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from milemark.base.errors import MilemarkError
from milemark.ledger.accounting import LEDGER_FILE
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.tags import TAGS_FILE
from milemark.viz.clips import FOUND, KINDS, Clips
from milemark.viz.labels import MODES, OUTCOME_WORDS, drivers_of
from milemark.viz.results import EXAM_FILE, Results
from milemark.viz.track_table import FAILURE, Query, TrackTable, clips_page

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost")  # at any port, so that an SSH tunnel works
_FILES = {
    "/": ("viewer.html", "text/html"),
    "/viewer.js": ("viewer.js", "text/javascript"),
    "/player.js": ("player.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _check(noun: str, value: str, known: Collection[str]) -> None:
    """Refuse what a link names but these outputs lack. Another in its place would mislead."""
    if value and value not in known:
        choices = f" There are: {', '.join(known)}." * bool(known)
        raise MilemarkError(f"There is no {noun} {value!r} here.{choices}")


class ClipViewer:
    """Answers the page's queries from the clips in a folder, such as a search's."""

    def __init__(self, folder: Path, title: str) -> None:
        self._clips = Clips(folder)
        self._summary: dict[str, Any] = {
            "title": title,
            "task": None,
            "drivers": [],
            "clips": self._clips.kinds() or {FOUND: KINDS[FOUND]},
            **{name: {} for name in ("modes", "tags", "outcomes", "reasons")},
        }

    def _query(self, given: Mapping[str, str]) -> Query:
        page, known = given.get("page", "0") or "0", self._summary
        if not (page.isascii() and page.isdecimal() and len(page) < 9):
            raise MilemarkError(f"The page is {page!r}, but must be a whole number.")
        texts = {name: given[name].strip() for name in Query._fields[:-1] if given.get(name)}
        query = Query(**texts, page=int(page))
        _check("driver", query.driver, known["drivers"])
        _check("mode", query.mode, known["modes"] | known["clips"])
        _check("outcome", query.outcome, [FAILURE, *OUTCOME_WORDS])
        _check("ledger reason", query.reason, known["reasons"])
        _check("list of", query.unit, ["track", "scene"])
        return query

    def summary(self, _: Mapping[str, str]) -> dict[str, Any]:
        return self._summary

    def tracks(self, given: Mapping[str, str]) -> dict[str, Any]:
        query = self._query(given)
        return clips_page(self._clips.rows.get(query.mode, []), query)

    def scene(self, given: Mapping[str, str]) -> Any:
        return self._clips.data(self._query(given).mode, given.get("scene", ""))


class Viewer(ClipViewer):
    """Answers the page's queries from the outputs of some `stages`: cache, filter and any later."""

    def __init__(self, outputs: Path, title: str, stages: Sequence[str]) -> None:
        evaluation = outputs / "evaluate" if "evaluate" in stages else None
        super().__init__(evaluation or outputs, title)
        self._ledgers = {stage: outputs / stage / LEDGER_FILE for stage in stages}
        self._opened = self._file_ids()
        self._results = Results(outputs / "cache" / SCENES_FOLDER, evaluation)
        self._table = TrackTable(self._results, self._ledgers, outputs / "filter" / TAGS_FILE)
        if (outputs / EXAM_FILE).is_file():
            self._table.tag_by_family(json.loads((outputs / EXAM_FILE).read_bytes())["results"])
        scores = self._results.scores or {}
        outcomes = self._results.rows["outcome"].unique().to_pylist()
        self._summary |= {
            "task": scores.get("task", "goal") if scores else None,
            "drivers": list(drivers_of(scores)) if scores else [],
            "modes": {mode: title for mode, title in MODES.items() if scores.get(mode)},
            "clips": self._clips.kinds(),
            "tags": self._table.tags,
            "outcomes": {name: words for name, words in OUTCOME_WORDS.items() if name in outcomes},
            "reasons": self._table.reasons,
        }

    def _file_ids(self) -> list[object]:
        """A stage that runs again writes a new folder."""
        found = (path.parent.stat() for path in self._ledgers.values() if path.exists())
        return [(status.st_ino, status.st_mtime_ns) for status in found]

    def _query(self, given: Mapping[str, str]) -> Query:
        if self._file_ids() != self._opened:
            raise MilemarkError("A run has replaced these outputs. Start `milemark view` again.")
        return super()._query(given)

    def tracks(self, given: Mapping[str, str]) -> dict[str, Any]:
        query = self._query(given)
        if query.mode in KINDS:
            return super().tracks(given)
        _check("tag", query.tag, self._table.tags)
        return self._table.page(query)

    def scene(self, given: Mapping[str, str]) -> Any:
        mode = self._query(given).mode
        if mode in KINDS:
            return super().scene(given)
        return self._results.playback(given.get("scene", ""), given.get("agent", ""), mode)


class _Handler(BaseHTTPRequestHandler):
    server: "ViewerServer"

    def _is_own(self, path: str) -> bool:
        """Tell whether a request names this machine, and comes from no page of another origin."""
        host = self.headers.get("Host", "")
        if host.partition(":")[0] not in _OWN_NAMES:
            return False
        if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return False
        is_a_link = path == "/" and self.headers.get("Sec-Fetch-Mode") == "navigate"
        return is_a_link or self.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        described = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        for name, value in (_HEADERS | described).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self) -> None:
        address, viewer = urlsplit(self.path), self.server.viewer
        queries = {"/summary": viewer.summary, "/tracks": viewer.tracks, "/scene": viewer.scene}
        if not self._is_own(address.path):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Only the viewer's own page may ask.")
        elif address.path in _FILES:
            name, kind = _FILES[address.path]
            self._send(HTTPStatus.OK, kind, Path(__file__).with_name(name).read_bytes())
        elif address.path in queries:
            try:
                answer = queries[address.path](dict(parse_qsl(address.query)))
            except (MilemarkError, OSError) as error:  # the page shows it
                answer = {"error": str(error)}
            self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.")

    def log_message(self, *_: Any) -> None:
        pass


class ViewerServer(ThreadingHTTPServer):
    """Listens on loopback. Port 0 takes any that is free."""

    def __init__(self, viewer: ClipViewer, port: int) -> None:
        super().__init__((HOST, port), _Handler)
        self.viewer = viewer

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}/"
