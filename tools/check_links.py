"""Fail if a page of the built site links to a file or an anchor that the site lacks."""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = {""}
        self.links: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.anchors |= {value for name, value in attrs if name == "id" and value}
        self.links |= {value for name, value in attrs if name in ("href", "src") and value}


site = Path(sys.argv[1]).resolve()
pages = {path: Page(path) for path in site.rglob("*.html")}
broken = []
for path, page in pages.items():
    for link in sorted(page.links):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        base = site if url.path.startswith("/") else path.parent
        target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
        if not target.exists() or (target in pages and unquote(url.fragment) not in pages[target].anchors):
            broken.append(f"{path.relative_to(site)}: {link}")
if broken or not pages:
    sys.exit("\n".join([f"Broken links among {len(pages)} pages:", *broken]))
print(f"{len(pages)} pages, no broken internal link.")
