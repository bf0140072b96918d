"""Fail if the built site has a broken link, a page that the sidebar lacks, or a formula that did not render."""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = {""}
        self.links: set[str] = set()
        self.raw_formulas = 0
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.anchors |= {value for name, value in attrs if name == "id" and value}
        self.links |= {value for name, value in attrs if name in ("href", "src") and value}
        self.raw_formulas += tag == "span" and "math" in (dict(attrs).get("class") or "").split()


site = Path(sys.argv[1]).resolve()
pages = {path: Page(path) for path in site.rglob("*.html")}
faults, from_home = [], set()
for path, page in pages.items():
    if page.raw_formulas:
        faults.append(f"{path.relative_to(site)}: {page.raw_formulas} formulas were left as TeX.")
    for link in sorted(page.links):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        base = site if url.path.startswith("/") else path.parent
        target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
        if not target.exists() or (target in pages and unquote(url.fragment) not in pages[target].anchors):
            faults.append(f"{path.relative_to(site)}: broken link to {link}")
        if path == site / "index.html":
            from_home.add(target)
faults += [f"{path.relative_to(site)} is not in the sidebar." for path in sorted(pages.keys() - from_home)]
if faults or not pages:
    sys.exit("\n".join(faults) or f"Found no pages in {site}.")
print(f"{len(pages)} pages, all in the sidebar, with no broken link or formula.")
