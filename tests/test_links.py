"""Every link in the Markdown files, and every mention of a manual's page in the source, leads somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SOURCE_SUFFIXES = {".py", ".js", ".html", ".sh", ".mk", ".yaml", ".yml", ".json", ".toml", ".hcl"}
SOURCE_FOLDERS = ["anaume*", "model_server", "web_server", "tracing", "benchmarks", "scripts", "deploy", "tests"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, start):
    """`start` is the page that has the link, or the folder that it is relative to."""
    path, _, anchor = link.partition("#")
    target = (start if start.is_dir() else start.parent) / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def sources():
    yield from (ROOT / name for name in ("Makefile", "Dockerfile"))
    below = (path for pattern in SOURCE_FOLDERS for path in ROOT.glob(f"{pattern}/**/*"))
    for path in (*ROOT.iterdir(), *below):
        installed = any(part == "node_modules" or part.startswith(".") for part in path.relative_to(ROOT).parts)
        if path.suffix in SOURCE_SUFFIXES and path.is_file() and not installed:
            yield path


def test_the_links_in_the_markdown_files_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(link, page)] == []


def test_the_pages_that_the_source_mentions_exist():
    pattern = re.compile(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")
    mentions = [(path, link) for path in sources() for link in pattern.findall(path.read_text("utf-8", "replace"))]
    assert mentions
    assert [f"{path}: {link}" for path, link in mentions if not resolves(link, ROOT)] == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in readme] == []
